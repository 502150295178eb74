"""Look for tracebacks and patterns in the engine's logs. Helpers' logs are left out."""

import re
from collections.abc import Callable, Iterator

from harness.evidence import Evidence, Log
from harness.evidence.logs import by_lines
from harness.expressions import find
from harness.judge.verdicts import Sighting
from harness.tracebacks import Scanner, Traceback

_LONGEST_SIGHTING = 20_000
_LINES_OF_TAIL = 15
_WINDOW = 4_000_000  # A longer log is searched in windows, which overlap by a quarter.


class Logs:
    def __init__(self, evidence: Evidence) -> None:
        self._all = evidence.logs
        steps = (step.id for step in evidence.plan.steps if not step.helper)
        self._engine = {step: self._all[step] for step in steps if step in self._all}

    def first_traceback(
        self, wanted: Callable[[Traceback], bool] = bool, prefer: str | None = None
    ) -> tuple[str, Traceback] | None:
        """Give a step and its first wanted traceback, looking in the log of `prefer` first."""
        steps = sorted(self._engine, key=lambda step: step != prefer)
        return next(
            ((step, found) for step in steps for found in _tracebacks(self._engine[step]) if wanted(found)),
            None,
        )

    def first_match(self, pattern: re.Pattern[str]) -> Sighting | None:
        for step, log in self._engine.items():
            for plain, lines_before, first, last in _windows(log):
                # What a window's own edges would satisfy (^, $, a look-around) is left to its neighbour.
                span = find(pattern, text := by_lines(plain), 0 if first else _WINDOW // 16)
                if span and (last or span[0] < len(text) - _WINDOW // 8):
                    return sight_span(step, plain, span, lines_before)
        return None

    def windows(self) -> Iterator[tuple[str, str, int]]:
        """Give a step, a stretch of its log that overlaps the one before, and the lines before that."""
        for step, log in self._engine.items():
            yield from ((step, text, lines_before) for text, lines_before, _, _ in _windows(log))

    def tail(self, step: str) -> Sighting | None:
        if step not in self._all:
            return None
        log = self._all[step]
        end = "".join(log.texts(start=max(0, log.size - _LONGEST_SIGHTING)))
        lines = end.rstrip().split("\n")[-_LINES_OF_TAIL:]
        after = end.count("\n") - end.rstrip().count("\n")
        line = sum(piece.count(b"\n") for piece in log.pieces()) - after - len(lines) + 2
        return Sighting(step=step, line=line, text="\n".join(lines)) if end.strip() else None


def sight(step: str, traceback: Traceback) -> Sighting:
    return Sighting(step=step, line=traceback.line, text=traceback.text[-_LONGEST_SIGHTING:])


def sight_span(step: str, plain: str, span: tuple[int, ...], lines_before: int) -> Sighting:
    """The lines in which a span of a log's text lies."""
    text = by_lines(plain)
    start = text.rfind("\n", 0, span[0]) + 1
    end = text.find("\n", max(span[1] - 1, start))
    shown = text[max(start, span[0] - 200) : end if end >= 0 else None]
    line = lines_before + plain.count("\n", 0, start) + 1
    return Sighting(step=step, line=line, text=shown[:_LONGEST_SIGHTING])


def headline(traceback: Traceback) -> str:
    message = traceback.message.strip().partition("\n")[0][:200]
    where = f" (in {traceback.frames[-1].function})" if traceback.frames else ""
    return f"{traceback.exception}{': ' * bool(message)}{message}{where}"


def _tracebacks(log: Log) -> Iterator[Traceback]:
    scanner = Scanner()
    for text in log.texts():
        yield from scanner.feed(text)
    yield from scanner.finish()


def _windows(log: Log) -> Iterator[tuple[str, int, bool, bool]]:
    """Give each window's text, the lines before it, and whether it is the first and the last."""
    parts: list[str] = []
    length, lines_before, first = 0, 0, True
    for text in log.texts():
        parts.append(text)
        length += len(text)
        if length > _WINDOW:
            window = "".join(parts)
            yield window, lines_before, first, False
            parts, length, first = [window[-_WINDOW // 4 :]], _WINDOW // 4, False
            lines_before += window.count("\n", 0, len(window) - length)
    yield "".join(parts), lines_before, first, True
