"""From chunks of a log to clean lines."""

import re
from collections.abc import Iterator

_KEPT_AT_EACH_END = 32_768
_GAP = " [...] "
_MAX_LINE = 2 * _KEPT_AT_EACH_END + len(_GAP)

COLOUR_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\(B)")
# Up to the end of tqdm's "[00:01<00:02,  1.50it/s]".
_PROGRESS_BAR = re.compile(r".{0,400}?\d[^\[\]]{0,12} \[[\d:]{5,9}[<,][^\[\]]{0,40}(?:/s|s/)[^\[\]]{0,200}\]")
# Any other bar, where an exception or a header is glued to it.
_PERCENTAGE = re.compile(r"[^:]{0,200}?\d%(?=[\w.]{0,200}(?:Error|Exception)\b|Traceback |  File )")


def clip(line: str) -> str:
    """Keep both ends of a huge line: an exception is at the start, and a header at the end."""
    if len(line) <= _MAX_LINE:
        return line
    return line[:_KEPT_AT_EACH_END] + _GAP + line[-_KEPT_AT_EACH_END:]


class UnfinishedLine:
    """The text since the last newline, in bounded memory. Clipping early does not change the result."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size = 0

    def add(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self._size += len(text)
        if self._size > 2 * _MAX_LINE:
            self._parts, self._size = [self.take()], _MAX_LINE

    def take(self) -> str:
        line = clip("".join(self._parts))
        self._parts, self._size = [], 0
        return line


def pieces(line: str) -> Iterator[tuple[str, bool]]:
    """What a line holds besides colour and progress bars, and whether each piece was written over something.

    A bar ends without a newline, so the next thing that any process prints lands on the same line.
    """
    line = clip(line)
    if "\x1b" in line:
        line = COLOUR_CODE.sub("", line)
    first, *rest = line.rstrip().split("\r")
    if first or not rest:
        yield first.rstrip(), False
    for piece in rest:
        bar = _PROGRESS_BAR.match(piece) or _PERCENTAGE.match(piece)
        if text := piece[bar.end() if bar else 0 :].rstrip():
            yield text, True
