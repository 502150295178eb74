"""JSON-like data as expressions read it, with "unknown" as a third truth value."""

import difflib
import enum
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

# The two ways an expression can fail to give an answer.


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


# Reading JSON-like data: keys only, never Python attributes.


class Sentinel(enum.Enum):
    UNKNOWN = enum.auto()
    MISSING = enum.auto()


UNKNOWN: Final = Sentinel.UNKNOWN
"""Stands for a step that was never reached, or for data that was not kept. Every use of it is unknown."""

MISSING: Final = Sentinel.MISSING
"""Stands for a step skipped by its `if`. It acts as a missing last key."""


@dataclass(frozen=True)
class Absent:
    """A missing last key. Only `defined`, `undefined` and `default` may look at one."""

    problem: str


class Lines(str):
    """A log, in which `^` and `$` match at each line."""

    __slots__ = ()


class LazyList:
    """A list that is too large to make unless a check reads it."""

    def __init__(self, items: Callable[[], Iterator[object]]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[object]:
        return self._items()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | LazyList) and [*self] == [*other]

    def __repr__(self) -> str:
        return repr([*self])


class _Short(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, LazyList):
            return "[...]"
        if isinstance(x, Mapping):
            return self.repr_dict(dict(x), level)
        return self.repr_str(x, level) if isinstance(x, str) else super().repr1(x, level)


_SHORT = _Short()
_SHORT.maxlevel = 3
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT_LIMIT = 160


def short(value: object) -> str:
    """A repr that stays small, and cheap, for a log of many megabytes."""
    text = _SHORT.repr(value)
    return text if len(text) <= _SHORT_LIMIT else text[: _SHORT_LIMIT - 3] + "..."


def present(value: object) -> Any:
    if isinstance(value, Absent):
        raise Undecided(value.problem)
    return value


def admit(value: object, path: str) -> object:
    """Turn a value supplied by the caller into one that the evaluator works with."""
    if value is UNKNOWN:
        raise Unseen(f"{path} was never reached" if path.isidentifier() else f"{path} was not kept")
    if value is MISSING:
        return Absent(f"{path} is missing")
    if callable(value):
        raise Undecided(f"{path} is a function: call it")
    return list(value) if isinstance(value, tuple | LazyList) else value


def join_path(path: str, key: object) -> str:
    return f"{path}.{key}" if isinstance(key, str) and key.isidentifier() else f"{path}[{short(key)}]"


def child(parent: object, key: object, path: str) -> object:
    """The value under `key`, or Absent. A parent that could not hold such a key is unknown."""
    parent = present(parent)
    if isinstance(parent, Mapping) and (isinstance(key, str) or key in parent):
        value = parent.get(key, MISSING)
    elif isinstance(parent, list | str) and type(key) is int:
        value = parent[key] if -len(parent) <= key < len(parent) else MISSING
    else:
        raise Undecided(f"{path} is {short(parent)}, which cannot hold the key {short(key)}")
    return admit(value, join_path(path, key))


def follow(item: object, attribute: str | int | None, path: str) -> object:
    """Read a filter's `attribute` argument, such as "choices.0.text", from one item."""
    if attribute is None:
        return item
    for part in str(attribute).split("."):
        key = int(part) if part.removeprefix("-").isdecimal() and not isinstance(item, Mapping) else part
        item = child(item, key, path)
        path = join_path(path, key)
    return item


def need_text(value: object) -> str:
    if not isinstance(value, str):
        raise Undecided(f"expected text, not {short(value)}")
    return value


def need_list(value: object) -> list[Any]:
    if not isinstance(value, list | tuple | LazyList):
        raise Undecided(f"expected a list, not {short(value)}")
    return list(value)


def need_number(value: object) -> int | float:
    if not isinstance(value, int | float):
        raise Undecided(f"expected a number, not {short(value)}")
    return value


def to_text(value: object) -> str:
    """Text for `~`, `join` and `string`. Null has none: "None" would pass for a model's answer."""
    if value is None:
        raise Undecided("null cannot be used as text; leave it out with reject('none') or default('', true)")
    return str(value)
