"""The two ways an expression can fail to give an answer."""

import difflib
from collections.abc import Iterable


class ExpressionError(Exception):
    """An expression or template is wrong, or has no value where one is required."""


class Undecided(Exception):
    """The third truth value. It travels as an exception so that no operator can mistake it for data."""


class Unseen(Undecided):
    """The data may well exist, so it must not be taken for missing."""


def no_such(kind: str, name: str, valid: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    choices = sorted(valid)
    message = f"unknown {kind} {name!r}"
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"{message}; did you mean {nearest[0]!r}?"
    return f"{message}; choose from {', '.join(choices)}" if choices else message
