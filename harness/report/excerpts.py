"""A log as a page shows it: whole, or else its start, its tracebacks and its end."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from harness.judge.evidence import plain_text
from harness.report.text import both_ends
from harness.tracebacks.model import Traceback
from harness.tracebacks.scanner import Scanner

_START = 20_000
_END = 40_000
_PART = 400_000
_MOST_TRACEBACKS = 20
_LONGEST_TRACEBACK = 12_000


class Lines(NamedTuple):
    """Only a line feed ends a line, as for the judge and for `grep -n`."""

    first: int
    text: str

    @property
    def last(self) -> int:
        return self.first + self.text.count("\n", 0, -1)


@dataclass
class Repeated:
    """A traceback, and how often the log has one of the same class from the same frame."""

    line: int
    text: str
    count: int = 1


@dataclass(frozen=True)
class Excerpt:
    size: int
    start: Lines
    end: Lines | None = None
    """None if `start` is the whole log."""
    tracebacks: list[Repeated] = field(default_factory=list)
    further_tracebacks: int = 0


def excerpt(log: BinaryIO) -> Excerpt:
    size = os.fstat(log.fileno()).st_size
    if size <= _START + _END:
        return Excerpt(size, Lines(1, _text(log.read())))
    start = log.read(_START)
    log.seek(size - _END)
    end = log.read(_END)
    # Cut at line ends, unless the lines are too long for that.
    start, end = start.rpartition(b"\n")[0] or start, end.partition(b"\n")[2] or end
    log.seek(0)
    line_ends = sum(piece.count(b"\n") for piece in iter(lambda: log.read(_PART), b""))
    distinct: dict[object, Repeated] = {}
    further = 0
    for found in tracebacks(log):
        key = found.exception, found.frames[-1:]
        if key in distinct:
            distinct[key].count += 1
        elif len(distinct) < _MOST_TRACEBACKS:
            distinct[key] = Repeated(found.line, both_ends(found.text, _LONGEST_TRACEBACK))
        else:
            further += 1
    last = Lines(line_ends - end.count(b"\n") + 1, _text(end))
    return Excerpt(size, Lines(1, _text(start)), last, list(distinct.values()), further)


def parts(log: BinaryIO) -> Iterator[Lines]:
    """The whole log, in parts that a browser can show. Each ends with a line, unless that is too long."""

    def pieces() -> Iterator[bytes]:
        while piece := log.read(_PART):
            yield piece if piece.endswith(b"\n") else piece + log.readline(_PART)

    log.seek(0)
    line = 1
    for text in codecs.iterdecode(pieces(), "utf-8", errors="replace"):
        yield Lines(line, plain_text(text))
        line += text.count("\n")


def tracebacks(log: BinaryIO) -> Iterator[Traceback]:
    scanner = Scanner()
    for part in parts(log):
        yield from scanner.feed(part.text)
    yield from scanner.finish()


def _text(data: bytes) -> str:
    return plain_text(data.decode(errors="replace"))
