"""Sharing out the lines behind one prefix among the tracebacks that were printed there.

A frame belongs to some traceback that is open when it is printed. That traceback may end with any later
exception line, up to the one that leaves none open. The frame is an exception's own only if all of those
lines are alike; otherwise it is contested among them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.tracebacks.lines import Continuation
from harness.tracebacks.model import Contested, Frame, Raised, Traceback

_MIXED_NOTE = "  [interleaved with another traceback: some of these lines may not be this one's]"
_MIXED_SHOWN = 80


@dataclass(frozen=True, eq=False)
class Opening:
    line: int
    text: str | None
    """None for frames with no header."""


@dataclass(frozen=True)
class Body:
    """A frame, or a line of source or carets below one."""

    line: int
    text: str
    frame: Frame | None = None


@dataclass(frozen=True)
class Ending:
    first_line: Raised
    continuation: Continuation | None = None
    weak: bool = False

    def raised(self) -> Raised:
        more = self.continuation.certain() if self.continuation else []
        return Raised(self.first_line.exception, "\n".join([self.first_line.message, *more]).rstrip())


Event = Opening | Body | Ending


@dataclass(frozen=True)
class _Stretch:
    """An exception line, and what was printed since the one before it."""

    body: list[Body]
    raised: Raised


def attribute(events: Sequence[Event]) -> tuple[list[Traceback], int]:
    """The tracebacks that ended, and how many did not."""
    found: list[Traceback] = []
    openings: list[Opening] = []
    stretches: list[_Stretch] = []
    body: list[Body] = []
    for event in _settle_weak(events):
        if isinstance(event, Opening):
            openings.append(event)
        elif isinstance(event, Body):
            openings = openings or [Opening(event.line, None)]
            body.append(event)
        elif openings:
            stretches.append(_Stretch(body, event.raised()))
            body = []
            if len(stretches) == len(openings):
                found += _share_out(openings, stretches)
                openings, stretches = [], []
    return [*found, *_share_out(openings, stretches)], len(openings) - len(stretches)


def _settle_weak(events: Sequence[Event]) -> Sequence[Event]:
    """Weak exception lines count only if every one of them is needed to end a traceback."""
    endings = [event for event in events if isinstance(event, Ending)]
    if len(endings) <= sum(isinstance(event, Opening) for event in events):
        return events
    return [event for event in events if not (isinstance(event, Ending) and event.weak)]


def _share_out(openings: list[Opening], stretches: list[_Stretch]) -> Iterator[Traceback]:
    # While a traceback is unfinished, any frame may be its.
    all_ended = len(stretches) == len(openings)
    owners = [frozenset(later.raised for later in stretches[i:]) for i in range(len(stretches))]
    alike = sum(len(group) == 1 for group in owners)

    own: list[Body] = []
    mixed: list[str] = []
    contested: list[Contested] = []
    copies = Counter[str]()
    for opening, stretch, group in zip(openings, stretches, owners, strict=False):
        if all_ended and len(group) == 1:
            for line in stretch.body:
                # Workers that fail alike each print the same frame; one copy is enough.
                if copies[line.text] % alike == 0:
                    own.append(line)
                copies[line.text] += 1
        elif stretch.body:
            mixed = [*mixed, *(line.text for line in stretch.body)][-_MIXED_SHOWN:]
            if all_ended:
                functions = frozenset(line.frame.function for line in stretch.body if line.frame)
                contested.append(Contested(functions, group))
        yield _build(opening, stretch.raised, own, mixed, contested)


def _build(
    opening: Opening, raised: Raised, own: list[Body], mixed: list[str], contested: list[Contested]
) -> Traceback:
    lines = [opening.text] if opening.text else []
    if mixed:
        lines += [_MIXED_NOTE, *mixed]
    lines += [line.text for line in own]
    lines.append(f"{raised.exception}: {raised.message}" if raised.message else raised.exception)
    return Traceback(
        exception=raised.exception,
        message=raised.message,
        frames=tuple(line.frame for line in own if line.frame),
        text="\n".join(lines),
        line=opening.line,
        contested=tuple(contested),
    )
