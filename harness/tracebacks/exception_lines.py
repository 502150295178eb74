"""Telling `Name: message` from source code and from other output that has the same shape."""

import enum
import re
from collections.abc import Container
from dataclasses import dataclass

from harness.tracebacks.model import Raised

_SHAPE = re.compile(r"((?>(?:(?:\w++|<\w++>)\.)*)([^\W\d]\w*+))(\([\w.]++\))?(?::(?: (.*))?)?", re.DOTALL)
_TELLING_NAME = re.compile(r"Exception|_*[A-Z]\w*(?:Error|Exception|Exit|Interrupt|Warning|Iteration)")
_GROUP_NAMES = ("ExceptionGroup", "BaseExceptionGroup")
_OTHER_OUTPUT = frozenset({"Aborted", "Debug", "Hint", "Info", "Killed", "Note", "Terminated", "Warning"})
_ANNOTATED_ASSIGNMENT = re.compile(r"""[\w.\[\], |"']+ = """)
_RAISE = re.compile(r"raise (?>(?:\w+\.)*)([A-Z]\w*|\w+(?=\())")


class Strength(enum.Enum):
    STRONG = enum.auto()
    """Can only be an exception."""
    WEAK = enum.auto()
    """A capitalised word. It is the exception only if the traceback would otherwise have none."""


@dataclass(frozen=True)
class ExceptionLine:
    raised: Raised
    strength: Strength


def raised_in(source: str) -> str | None:
    """The class that a line of source raises."""
    return found[1] if (found := _RAISE.match(source)) else None


def read_exception(
    text: str, raised: Container[str] = (), *, flat: bool = False, source_due: bool = False
) -> ExceptionLine | None:
    """`flat`: indentation does not rule out source code. `source_due`: a frame's source has yet to come."""
    if not (found := _SHAPE.fullmatch(text)):
        return None
    dotted, name, cause, message = found.groups(default="")
    capitalised = name.lstrip("_")[:1].isupper() and not name.isupper()
    telling = _TELLING_NAME.fullmatch(name) or name in _GROUP_NAMES
    if cause and not (telling and message):
        return None  # A call.
    if telling:
        strength = Strength.STRONG
    elif flat and _ANNOTATED_ASSIGNMENT.match(message):
        return None
    elif flat and source_due and not message and name not in raised:
        # `torch.Tensor` alone could be a line of source, and `_queue.Empty` alone an exception.
        if dotted == name or not capitalised:
            return None
        strength = Strength.WEAK
    elif name in raised or (dotted != name and (capitalised or name.endswith(("error", "timeout")))):
        strength = Strength.STRONG
    elif capitalised and name not in _OTHER_OUTPUT:
        strength = Strength.WEAK
    else:
        return None
    return ExceptionLine(Raised(dotted + cause, message), strength)
