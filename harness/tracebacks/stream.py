"""The lines behind one prefix, which may come from more than one process."""

import re

from harness.tracebacks.anchors import FrameLine
from harness.tracebacks.attribution import Body, Ending, Event, Opening, attribute
from harness.tracebacks.exception_lines import ExceptionLine, Strength, raised_in, read_exception
from harness.tracebacks.messages import Continuation, ends_message, is_log_record, may_go_on
from harness.tracebacks.model import Traceback
from harness.tracebacks.prefixes import Prefix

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
