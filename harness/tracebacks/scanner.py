"""Following a log, and routing each line to the stream whose prefix it has."""

import copy
import re

from harness.tracebacks import anchors
from harness.tracebacks.attribution import Opening
from harness.tracebacks.headers import WaitingHeaders
from harness.tracebacks.lines import UnfinishedLine, pieces
from harness.tracebacks.model import Traceback
from harness.tracebacks.prefixes import Prefix
from harness.tracebacks.stream import Stream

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
                hint = anchors.HINT.search(text, position, end)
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
        if not self._streams and not anchors.HINT.search(line):
            return
        for piece, overwrote in pieces(line):
            self._read_piece(piece, overwrote)
            for stream in [s for s in self._streams.values() if s.complete or s.deadline <= self._number]:
                self._close(stream)

    def _read_piece(self, line: str, overwrote: bool) -> None:
        frame = anchors.find_frame(line)
        # One line can do two things: "RuntimeError: a worker said: Traceback (most recent call last):".
        if frame is None or frame.frame is None:
            ended = self._route(anchors.behind_margin(line), frame)
            if header := anchors.find_header(line):
                prefix, text = header
                self._headers.add(ended or prefix, Opening(self._number, text), overwrote)
            elif ended and _REMOTE_CALL.search(line):
                self._headers.add(ended, Opening(self._number + 1, None))
            if ended:
                return
        if frame:
            self._add_frame(frame)

    def _route(self, line: str, frame: anchors.FrameLine | None) -> Prefix | None:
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

    def _add_frame(self, frame: anchors.FrameLine) -> None:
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
