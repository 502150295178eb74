"""A traceback, and what it takes for one to match a symptom."""

import re
from dataclasses import dataclass, field

from harness.patience import find

PATTERN_IN_TEXT = re.compile(r"(?<![.\w])\.[*+]|\w\.[*+][\w ]|\\[dsw][+*]|\\[()\[\]]|^\^\w")
"""Signs that a symptom's message was written as a regular expression."""


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Raised:
    """What a traceback ends with."""

    exception: str
    message: str

    def matches(self, exception: str | None, message: str | None) -> bool:
        # Ray names its wrapper after the cause: ray.exceptions.RayTaskError(KeyError).
        names = (self.exception, self.exception.partition("(")[0])
        named = exception is None or any(f".{name}".endswith(f".{exception}") for name in names)
        if not named or message is None or _is_within(message, self.message):
            return named
        pasted_class, _, rest = message.partition(":")  # The whole last line may have been pasted.
        return self.matches(pasted_class, None) and _is_within(rest.lstrip(), self.message)


def _is_within(wanted: str, message: str) -> bool:
    """A blank at the end of `wanted` tells 1 from 10, so the end of a line satisfies it too."""
    if wanted in message or (wanted.endswith(" ") and f"{wanted[:-1]}\n" in f"{message}\n"):
        return True
    try:
        return bool(PATTERN_IN_TEXT.search(wanted) and find(re.compile(wanted, re.MULTILINE), message))
    except re.error:
        return False


@dataclass(frozen=True)
class Contested:
    """Frames printed while several tracebacks were open behind one prefix: any of `owners` may have them."""

    functions: frozenset[str]
    owners: frozenset[Raised]


@dataclass(frozen=True)
class Traceback:
    exception: str
    """The class name as printed, possibly dotted."""
    message: str
    frames: tuple[Frame, ...]
    """Outermost first. Only those that certainly led to this exception with this message."""
    text: str
    """Its lines without colour and prefixes, for display."""
    line: int
    """The line of the log at which it starts, counted from 1."""
    contested: tuple[Contested, ...] = field(default=(), repr=False)

    def matches(
        self, exception: str | None = None, message: str | None = None, function: str | None = None
    ) -> bool:
        """Whether all that is given holds, however the lines of interleaved processes are shared out."""
        if not Raised(self.exception, self.message).matches(exception, message):
            return False
        if function is None or any(_is_named(frame.function, function) for frame in self.frames):
            return True
        return any(
            any(_is_named(name, function) for name in group.functions)
            and all(owner.matches(exception, message) for owner in group.owners)
            for group in self.contested
        )


def _is_named(printed: str, function: str) -> bool:
    """Cython prints a frame's module and class before its name."""
    return function in (printed, printed.rpartition(".")[2])
