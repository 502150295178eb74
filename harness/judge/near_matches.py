"""Notice the symptom's traceback in a log that is too torn to prove it. Such a cell is never a pass."""

import re
from collections.abc import Sequence

from harness.judge.logs import Logs, sight_span
from harness.judge.verdicts import Check, Sighting
from harness.scenario import Symptom

_ANY_EXCEPTION = r"(?:Error|Exception|Exit|Interrupt)\b|Traceback \(most"
# Other processes may print this many characters between a class and its message, or a frame and its class.
_REACH = 20_000


def find_near_match(logs: Logs, symptom: Symptom, checks: Sequence[Check]) -> tuple[str, Sighting] | None:
    """Give the doubt, and the line that raises it. `checks` are the symptom's, the traceback's first."""
    # Another key that is false tells this bug from what a healthy release prints.
    if not symptom.names_traceback or any(check.holds is False for check in checks[1:]):
        return None
    name = re.escape((symptom.exception or "").partition("(")[0].rpartition(".")[2])
    exception = rf"{name}\b(?<!\w{name})" if name else _ANY_EXCEPTION
    if symptom.message:
        before, wanted = name or _ANY_EXCEPTION, re.escape(max(symptom.message.splitlines(), key=len))
    elif symptom.function:
        before, wanted = rf", in (?:[\w.]+\.)?{re.escape(symptom.function)}(?![a-z_])", exception
    else:
        before, wanted = rf'File "|Traceback \(most|{name}: ', exception
    for step, text, lines_before in logs.windows():
        if span := _first_after(re.compile(before), re.compile(wanted), text):
            sighting = sight_span(step, text, span, lines_before)
            return _doubt(checks, sighting), sighting
    return None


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
