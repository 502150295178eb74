"""Look for tracebacks and patterns in the engine's logs. Helpers' logs are left out."""

import re
from collections.abc import Callable, Iterator, Sequence

from harness.judge.evidence import Evidence, Log, by_lines
from harness.judge.verdicts import Check, Sighting
from harness.patience import find, tick
from harness.scenario.format import Symptom
from harness.scenario.pasted_symptoms import split_pasted_line
from harness.tracebacks.model import PATTERN_IN_TEXT, Traceback
from harness.tracebacks.scanner import Scanner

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

    def tracebacks(self, step: str) -> Iterator[Traceback]:
        return _tracebacks(self._engine[step]) if step in self._engine else iter(())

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


# Notice the symptom's traceback in a log that is too torn to prove it. Such a cell is never a pass.

_ANY_EXCEPTION = r"(?:Error|Exception|Exit|Interrupt)[:(]|Traceback \(most"
# Other processes may print this many characters between a class and its message, or a frame and its class.
_REACH = 20_000
_GAP = 200  # And this many between two words of a message.


def find_near_match(logs: Logs, symptom: Symptom, checks: Sequence[Check]) -> tuple[str, Sighting] | None:
    """Give the doubt, and the line that raises it. `checks` are the symptom's, the traceback's first."""
    # Another key that is false tells this bug from what a healthy release prints.
    if not symptom.names_traceback or any(check.holds is False for check in checks[1:]):
        return None
    for step, text, lines_before in logs.windows():
        if span := _near_span(symptom, text):
            sighting = sight_span(step, text, span, lines_before)
            return _doubt(checks, sighting), sighting
    return None


def _near_span(symptom: Symptom, text: str) -> tuple[int, int] | None:
    wanted, message = symptom.exception or "", symptom.message or ""
    if not wanted and (pasted := split_pasted_line(message)):
        wanted, message = pasted
    name = re.escape(wanted.partition("(")[0].rpartition(".")[2])
    if not (message := PATTERN_IN_TEXT.sub(_without_signs, message)).strip():
        exception = re.compile(rf"{name}\b(?<!\w{name})" if name else _ANY_EXCEPTION)
        frame = rf", in (?:[\w.]+\.)?{re.escape(symptom.function or '')}(?![a-z_])"
        before = frame if symptom.function else rf'File "|Traceback \(most|^{name}: '
        return _first_after(re.compile(before, re.MULTILINE), exception, text)
    # Within a sentence, a class's name is only a word.
    raised = re.compile(rf"{name}(?!,? [a-z])" if name else _ANY_EXCEPTION)
    longest_line = re.compile(re.escape(max(message.splitlines(), key=len)))
    if span := _first_after(raised, longest_line, text):
        return span
    words = [re.compile(rf"\b{word}\b", re.IGNORECASE) for word in re.findall(r"\w+", message)]
    for found in raised.finditer(text):
        tick()
        above = text[max(0, found.start() - 2 * _GAP) : found.start()]  # The source line of an `assert`.
        if _in_order(words, text, found.end()) or message in above.partition('File "')[2]:
            return found.span()
    return None


def _without_signs(found: re.Match[str]) -> str:
    return re.sub(r"\.[*+]|\\[dsw][+*]|[\\^]", " ", found[0])


def _in_order(words: Sequence[re.Pattern[str]], text: str, position: int) -> bool:
    """A message may be wrapped, escaped, torn or shortened."""
    for word in words:
        if not (found := word.search(text, position, position + _GAP)):
            return False
        position = found.end()
    return bool(words)


def _first_after(before: re.Pattern[str], wanted: re.Pattern[str], text: str) -> tuple[int, int] | None:
    """The first match of `wanted` that is within reach of an earlier one of `before`. It takes one pass."""
    position = 0
    while (first := before.search(text, position)) and (second := wanted.search(text, first.start())):
        if second.start() - first.end() <= _REACH:
            return second.span()
        position = max(first.end(), second.start() - _REACH)
    return None


def _doubt(checks: Sequence[Check], sighting: Sighting) -> str:
    where = f"line {sighting.line} of the log of {sighting.step!r}"
    if checks[0].holds:
        unknown = next(check for check in checks if not check.holds)
        return f"The symptom's traceback is at {where}, but `{unknown.text}` cannot be decided."
    return (
        f"A near match of the symptom is at {where}, but it is not certain to be {checks[0].text}. "
        "If a healthy release prints it too, add a `when` to the symptom that tells them apart."
    )
