"""Follow a log, and sort the lines of its processes into tracebacks."""

import copy
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.tracebacks import lines
from harness.tracebacks.attribution import Body, Ending, Event, Opening, attribute
from harness.tracebacks.lines import (
    Continuation,
    ExceptionLine,
    FrameLine,
    Prefix,
    Strength,
    UnfinishedLine,
    ends_message,
    is_log_record,
    may_go_on,
    pieces,
    raised_in,
    read_exception,
)
from harness.tracebacks.model import Traceback

# The lines behind one prefix, which may come from more than one process.

# Lines of the whole log after which a silent traceback is given up, and a silent message is complete.
TRACEBACK_PATIENCE = 1000
MESSAGE_PATIENCE = 40

_MAX_EVENTS = 20_000
_MAX_SOURCE = 500
_MAX_OPEN = 1024
_MAX_ENDINGS = 256

_DECORATION = re.compile(r"[~^]+$|\[Previous line repeated \d+ more times?\]$|\.\.\.<\d+ lines>\.\.\.$")
# Frames follow these, but no exception line does.
_STACK_TITLES = ("Stack (most recent call last):", "Call stack:", "from user code:")


class _Message:
    """A message that may get more lines."""

    def __init__(self, continuation: Continuation, prefix: str, indent: int, first_line: str) -> None:
        self._continuation = continuation
        self._prefix = prefix
        self._indent = indent
        self._previous = first_line

    def extend(self, prefix: str, body: str) -> bool:
        """False when the message is over. A prefix with another time starts another log record."""
        if prefix != self._prefix or ends_message(body.lstrip(), self._previous):
            return False
        self._previous = body or self._previous
        return self._continuation.add(body.removeprefix(" " * self._indent))


class Stream:
    """Sorts lines into events, and holds them until no traceback is open and no message can grow."""

    def __init__(self, prefix: Prefix) -> None:
        self.prefix = prefix
        self.open = 0
        self.deadline = 0
        self.ended_at = 0  # The line of the last exception.
        self._events: list[Event] = []
        self._endings = 0
        self._headless = False  # The only thing open is a run of frames, which may be a mere stack dump.
        self._frame_indent = 0
        self._indented = False  # Source has been seen to stand deeper than its frame.
        self._sources_due = 0
        self._raised: set[str] = set()
        self._weak: Ending | None = None  # Since the last frame.
        self._weak_count = 0
        self._message: _Message | None = None
        self._continuation = Continuation()
        self._ended_alone = True

    @property
    def complete(self) -> bool:
        return not self.open and not self._message

    @property
    def full(self) -> bool:
        return self._endings >= _MAX_ENDINGS

    def release(self, opening: Opening) -> None:
        """Give up a header that turned out to have frames behind a closer prefix."""
        self._events = [event for event in self._events if event is not opening]
        self.open = attribute([e for e in self._events if not (isinstance(e, Ending) and e.weak)])[1]

    def tracebacks(self) -> list[Traceback]:
        return attribute(self._events)[0]

    def drain(self, number: int) -> list[Traceback]:
        """Hand over what has ended, remembering only how many tracebacks have not."""
        found, self.open = attribute(self._events)
        self._events = [Opening(number, None) for _ in range(self.open)]
        self._endings = self._weak_count = 0
        self._weak = self._message = None
        self._continuation = Continuation()
        return found

    def add_frame(self, number: int, line: FrameLine, openings: list[Opening]) -> None:
        if self._weak and not openings and self.open == 1:
            # The traceback went on, so that line was not its end.
            self._events = [event for event in self._events if event is not self._weak]
            self._weak_count -= 1
        if any(opening.line < self.ended_at for opening in openings):
            self._ended_alone = False
        self._frame_indent = min(self._frame_indent, line.indent) if self.open else line.indent
        if openings or not self.open:
            self._headless = not openings
            self._begin(openings or [Opening(number, None)])
        self._weak = None
        self._sources_due = min(self._sources_due + 1, self.open)
        self._record(Body(number, f"  {line.text}", line.frame))
        self.deadline = number + TRACEBACK_PATIENCE

    def add_line(self, number: int, prefix: str, body: str) -> bool:
        """Take a line that is not a frame. True if it ended a traceback."""
        text = body.lstrip()
        indent = len(body) - len(text)
        if self.open:
            flat = indent == self._frame_indent and not self._indented
            if flat or indent < self._frame_indent:
                found = read_exception(text, self._raised, flat=flat, source_due=self._sources_due > 0)
                if found and found.strength is Strength.STRONG:
                    self._end(number, found, prefix, indent, text)
                    return True
                if found and self._may_end_weakly(found):
                    self._end_weakly(found)
                    return False
            if self._take_source(number, text, indent, flat):
                return False
            if self._headless:
                self._events, self.open = [], 0
            elif text in _STACK_TITLES:
                self._begin([Opening(number, None)])
            if flat:
                return False  # Source cannot be told from a message.
        if self._message and not self._message.extend(prefix, body):
            self._message = None
        elif not self.open:
            self.deadline = number + MESSAGE_PATIENCE
        return False

    def _begin(self, openings: list[Opening]) -> None:
        admitted = openings[: _MAX_OPEN - self.open]
        self._events += admitted
        self.open += len(admitted)

    def _record(self, body: Body) -> None:
        if len(self._events) < _MAX_EVENTS:
            self._events.append(body)

    def _take_source(self, number: int, text: str, indent: int, flat: bool) -> bool:
        deeper = indent > self._frame_indent
        if not text or indent < self._frame_indent:
            return False
        if not _DECORATION.match(text):
            if not deeper and not (flat and self._sources_due and not is_log_record(text)):
                return False
            self._indented |= deeper and self._frame_indent >= 2
            self._sources_due = max(self._sources_due - 1, 0)
            if (name := raised_in(text)) and len(self._raised) < _MAX_OPEN:
                self._raised.add(name)
        lost = 2 if flat and not text.startswith("[Previous") else 0
        self._record(Body(number, " " * (indent - self._frame_indent + 2 + lost) + text[:_MAX_SOURCE]))
        return True

    def _may_end_weakly(self, found: ExceptionLine) -> bool:
        if self._message or self._headless:
            return False
        # Only the first such line after a frame, or the same again from a worker that fails alike.
        if self._weak is None:
            return True
        return self._weak_count < self.open and self._weak.first_line.exception == found.raised.exception

    def _end_weakly(self, found: ExceptionLine) -> None:
        self._weak = Ending(found.raised, weak=True)
        self._weak_count += 1
        self._endings += 1
        self._events.append(self._weak)

    def _end(self, number: int, found: ExceptionLine, prefix: str, indent: int, text: str) -> None:
        if self._ended_alone:
            self._continuation, self._message = Continuation(), None
        goes_on = may_go_on(found.raised) and text != found.raised.exception
        if goes_on:
            self._continuation.join(found.raised)
            self._message = _Message(self._continuation, prefix, indent, text)
        self._events.append(Ending(found.raised, self._continuation if goes_on else None))
        self._endings += 1
        self.open -= 1
        self._sources_due = min(self._sources_due, self.open)
        self._headless, self._weak = False, None
        self.ended_at, self._ended_alone = number, self.open <= self._weak_count
        self.deadline = number + (TRACEBACK_PATIENCE if self.open else MESSAGE_PATIENCE)


# Headers that wait for frames. Only a frame shows which part of a header's line was the prefix.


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


# Following a log, and routing each line to the stream whose prefix it has.

_MAX_STREAMS = 256
# Ray ends an exception line with this, and goes on with the remote frames and no header.
_REMOTE_CALL = re.compile(r"\bray::\S{1,200} \(pid=\d")


def find_tracebacks(text: str) -> list[Traceback]:
    """Every traceback in a log, in the order in which they were completed."""
    scanner = Scanner()
    return scanner.feed(text) + scanner.finish()


class Scanner:
    """Finds tracebacks in a growing log. How the log is cut into chunks makes no difference."""

    def __init__(self) -> None:
        self._unfinished = UnfinishedLine()
        self._number = 0  # Of the last whole line.
        self._headers = WaitingHeaders()
        self._streams: dict[Prefix, Stream] = {}
        self._found: list[Traceback] = []

    def feed(self, text: str) -> list[Traceback]:
        """The tracebacks that this text completed. One whose message may go on is held back."""
        first, end = text.find("\n"), text.rfind("\n") + 1
        if first >= 0:
            self._unfinished.add(text[:first])
            self._read_line(self._unfinished.take())
            self._read_lines(text, first + 1, end)
        self._unfinished.add(text[end:])
        return self._take_found()

    def peek(self) -> list[Traceback]:
        """What `finish` would return now. The scanner is left as it is."""
        return copy.deepcopy(self).finish()

    def finish(self) -> list[Traceback]:
        """The tracebacks that were held back, at the end of the log."""
        if line := self._unfinished.take():
            self._read_line(line)
        for stream in list(self._streams.values()):
            self._close(stream)
        return self._take_found()

    def _take_found(self) -> list[Traceback]:
        found, self._found = self._found, []
        return found

    def _read_lines(self, text: str, position: int, end: int) -> None:
        while position < end:
            if not self._streams:
                hint = lines.HINT.search(text, position, end)
                start = max(text.rfind("\n", position, hint.start()) + 1, position) if hint else end
                self._number += text.count("\n", position, start)
                if not hint:
                    return
                position = start
            stop = text.index("\n", position)
            self._read_line(text[position:stop])
            position = stop + 1

    def _read_line(self, line: str) -> None:
        self._number += 1
        if not self._streams and not lines.HINT.search(line):
            return
        for piece, overwrote in pieces(line):
            self._read_piece(piece, overwrote)
            for stream in [s for s in self._streams.values() if s.complete or s.deadline <= self._number]:
                self._close(stream)

    def _read_piece(self, line: str, overwrote: bool) -> None:
        frame = lines.find_frame(line)
        # One line can do two things: "RuntimeError: a worker said: Traceback (most recent call last):".
        if frame is None or frame.frame is None:
            ended = self._route(lines.behind_margin(line), frame)
            if header := lines.find_header(line):
                prefix, text = header
                self._headers.add(ended or prefix, Opening(self._number, text), overwrote)
            elif ended and _REMOTE_CALL.search(line):
                self._headers.add(ended, Opening(self._number + 1, None))
            if ended:
                return
        if frame:
            self._add_frame(frame)

    def _route(self, line: str, frame: lines.FrameLine | None) -> Prefix | None:
        """Give a line to the stream with its longest prefix. Returns that prefix if a traceback ended."""
        owner, end = None, -1
        for stream in self._streams.values():
            if (found := stream.prefix.end_in(line)) is not None and found > end:
                owner, end = stream, found
        if owner is None or (frame and frame.prefix == owner.prefix):
            return None
        ended = owner.add_line(self._number, line[:end], line[end:])
        if owner.full:
            self._found += owner.drain(self._number)
        return owner.prefix if ended else None

    def _add_frame(self, frame: lines.FrameLine) -> None:
        stream = self._streams.get(frame.prefix)
        if stream and not stream.open and not self._headers.overlap(stream):
            self._close(stream)
            stream = None
        if stream is None:
            if len(self._streams) >= _MAX_STREAMS:
                self._close(min(self._streams.values(), key=lambda other: other.deadline))
            stream = self._streams[frame.prefix] = Stream(frame.prefix)
        stream.add_frame(self._number, frame, self._headers.claim(stream, self._number))

    def _close(self, stream: Stream) -> None:
        self._found += stream.tracebacks()
        self._headers.forget(stream)
        del self._streams[stream.prefix]
