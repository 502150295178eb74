"""A step's log. It stays on disk and is read in pieces, because a looping server can print gigabytes."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from harness.expressions import tick
from harness.tracebacks.lines import COLOUR_CODE

_PIECE = 1 << 20


def plain_text(text: str) -> str:
    """Text as a person reads it: no colour codes, and no carriage return before a newline."""
    return COLOUR_CODE.sub("", text).replace("\r\n", "\n")


def by_lines(text: str) -> str:
    """Plain text as patterns see it: a progress bar's carriage return ends a line too. Offsets are kept."""
    return text.replace("\r", "\n")


@dataclass(frozen=True)
class Log:
    path: Path
    size: int
    """How much of the file is evidence."""

    @classmethod
    def whole(cls, path: Path) -> Self:
        return cls(path, path.stat().st_size)

    def cut(self, size: int) -> Self:
        return replace(self, size=min(size, self.size))

    def pieces(self, start: int = 0) -> Iterator[bytes]:
        """The bytes, in pieces that end with a line, unless the line is longer than a piece."""
        with self.path.open("rb") as stream:
            stream.seek(start)
            while piece := stream.read(max(0, min(_PIECE, self.size - stream.tell()))):
                if not piece.endswith(b"\n"):
                    piece += stream.readline(min(_PIECE, self.size - stream.tell()))
                tick()
                yield piece

    def texts(self, start: int = 0) -> Iterator[str]:
        return map(plain_text, codecs.iterdecode(self.pieces(start), "utf-8", errors="replace"))

    def text(self) -> str:
        return "".join(self.texts())
