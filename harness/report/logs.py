"""A log as a page shows it: whole, or else its start, its tracebacks and its end."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from harness.evidence import plain_text
from harness.report.text import both_ends
from harness.tracebacks import Scanner, Traceback

_START = 20_000
_END = 40_000
_PIECE = 1 << 20
_MOST_TRACEBACKS = 20
_LONGEST_TRACEBACK = 12_000


@dataclass
class Repeated:
    """A traceback, and how often the log has one of the same class from the same frame."""

    line: int
    text: str
    count: int = 1


@dataclass(frozen=True)
class Excerpt:
    size: int
    start: str
    end: str | None = None
    """None if `start` is the whole log."""
    tracebacks: list[Repeated] = field(default_factory=list)
    further_tracebacks: int = 0


def excerpt(log: BinaryIO) -> Excerpt:
    size = os.fstat(log.fileno()).st_size
    if size <= _START + _END:
        return Excerpt(size, _text(log.read()))
    start = log.read(_START)
    log.seek(size - _END)
    end = log.read(_END)
    # Cut at line ends, unless the lines are too long for that.
    start, end = start.rpartition(b"\n")[0] or start, end.partition(b"\n")[2] or end
    distinct: dict[object, Repeated] = {}
    further = 0
    for found in _tracebacks(log):
        key = found.exception, found.frames[-1:]
        if key in distinct:
            distinct[key].count += 1
        elif len(distinct) < _MOST_TRACEBACKS:
            distinct[key] = Repeated(found.line, both_ends(found.text, _LONGEST_TRACEBACK))
        else:
            further += 1
    return Excerpt(size, _text(start), _text(end), list(distinct.values()), further)


def _text(data: bytes) -> str:
    return plain_text(data.decode(errors="replace")).replace("\r", "\n")


def _tracebacks(log: BinaryIO) -> Iterator[Traceback]:
    log.seek(0)
    scanner = Scanner()
    for text in codecs.iterdecode(iter(lambda: log.read(_PIECE), b""), "utf-8", errors="replace"):
        yield from scanner.feed(text)
    yield from scanner.finish()
