"""A traceback, and what it takes for one to match a symptom."""

from dataclasses import dataclass, field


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
        return named and (message is None or message in self.message)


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
