"""Headers that wait for frames. Only a frame shows which part of a header's line was the prefix."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.tracebacks.attribution import Opening
from harness.tracebacks.prefixes import Prefix
from harness.tracebacks.stream import TRACEBACK_PATIENCE, Stream


@dataclass(eq=False)
class _Header:
    prefix: Prefix
    opening: Opening
    overwrote: bool
    """It followed a progress bar on the same line, so its process's prefix may be before the bar."""
    lent_to: list[Stream] = field(default_factory=list)
    shortest: int = 0
    """Frames with a shorter prefix than this are known not to be its own."""

    def suits(self, stream: Stream) -> bool:
        if stream in self.lent_to or len(stream.prefix.key) < self.shortest:
            return False
        lost_prefix = self.overwrote and not stream.open and stream.prefix.key.endswith(self.prefix.key)
        return lost_prefix or stream.prefix.may_follow(self.prefix)


class WaitingHeaders:
    """A header is given for good to frames with its very prefix, and until then lent to any that may fit.

    One header too many can only make a traceback's frames uncertain. One too few could give them to another.
    """

    def __init__(self) -> None:
        self._headers: deque[_Header] = deque(maxlen=TRACEBACK_PATIENCE)

    def add(self, prefix: Prefix, opening: Opening, overwrote: bool = False) -> None:
        self._headers.append(_Header(prefix, opening, overwrote))

    def claim(self, stream: Stream, number: int) -> list[Opening]:
        """The headers that a frame of this stream may be the first frame of."""
        while self._headers and self._headers[0].opening.line + TRACEBACK_PATIENCE < number:
            self._headers.popleft()
        exact = [header for header in self._headers if header.prefix.key == stream.prefix.key]
        for header in exact:
            self._headers.remove(header)
        fitting = [header for header in self._headers if header.suits(stream)]

        for header in exact:
            _recall(header, header.lent_to)
        for header in fitting:
            if not exact and not stream.open:  # These frames have no other header to explain them.
                header.shortest = len(stream.prefix.key)
                _recall(
                    header, [other for other in header.lent_to if len(other.prefix.key) < header.shortest]
                )
            header.lent_to.append(stream)
        return sorted((header.opening for header in (*exact, *fitting)), key=lambda opening: opening.line)

    def overlap(self, stream: Stream) -> bool:
        """Whether another traceback had started in this stream before its last one ended."""
        return any(header.opening.line < stream.ended_at and header.suits(stream) for header in self._headers)

    def forget(self, stream: Stream) -> None:
        """Drop the headers whose traceback ended in this stream."""
        for header in [header for header in self._headers if stream in header.lent_to]:
            self._headers.remove(header)
            header.lent_to.remove(stream)
            if not stream.open:
                _recall(header, header.lent_to)


def _recall(header: _Header, borrowers: Iterable[Stream]) -> None:
    for stream in list(borrowers):
        stream.release(header.opening)
        header.lent_to.remove(stream)
