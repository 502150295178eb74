"""Steps whose command never got as far as the engine. That says nothing about the engine."""

import re

from harness.evidence import Evidence, Log
from harness.judge.logs import sight_span
from harness.judge.verdicts import Sighting
from harness.scenario.plan import PlannedRun, PlannedServe

_LOOKED_AT = 50_000  # Bytes at each end of a log.
_NOT_RUN = (126, 127)
_SHELL = r"^[^\s:]{1,200}: (?:-c: )?(?:line )?\d+: "  # dash says "sh: 1: ", and bash "run.sh: line 1: ".
_PYTHON = r"^\S{0,400}python[\d.]*: "
_COMPLAINTS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"{_SHELL}(?:exec: )?(?P<name>.{{1,400}}?): "
        r"(?:(?:command )?not found|Permission denied|No such file|Is a directory|cannot execute)",
        rf"{_SHELL}(?:cd: can't cd to|cd:|cannot (?:open|create)) (?P<name>[^\s:]+)",
        r"^(?:ba)?sh: (?P<name>\S+): No such file or directory",
        r"^(?:env|nohup|timeout|stdbuf): (?:failed to run command )?['\u2018](?P<name>.+)['\u2019]: ",
        rf"{_PYTHON}can't open file '(?:.*/)?(?P<name>[^/']+)'",
        rf"{_PYTHON}(?:No module named|Error while finding module specification for) '?(?P<name>[\w.]+)",
        # A script that does not parse has no frames.
        r'\A  File "(?:.*/)?(?P<name>[^/"]+)", line \d+\n(?:.*\n){0,3}(?:Syntax|Indentation|Tab)Error: ',
        r"^sh: (?:-c: )?(?:line )?\d+: (?:[Ss]yntax error|Bad substitution|unexpected EOF)(?P<name>)",
    )
]


def find_unstarted(evidence: Evidence) -> tuple[str, Sighting] | None:
    """Give the reason for an `error`, and the complaint that shows it."""
    for step in evidence.plan.steps:
        record, log = evidence.steps.get(step.id), evidence.logs.get(step.id)
        if not isinstance(step, PlannedServe | PlannedRun) or step.helper or not record or not log:
            continue
        if record.ready:
            continue
        for start in sorted({0, max(0, log.size - _LOOKED_AT)}):
            text = "".join(log.cut(start + _LOOKED_AT).texts(start))
            for found in (found for complaint in _COMPLAINTS for found in complaint.finditer(text)):
                if _is_the_steps_own(found["name"], step.command, record.exit_code):
                    sighting = sight_span(step.id, text, found.span(), _lines(log.cut(start)))
                    said = sighting.text.strip().rpartition("\n")[2]
                    return f"The command of {step.id!r} did not start: {said}. Mend the scenario.", sighting
    return None


def _is_the_steps_own(name: str, command: str, exit_code: int | None) -> bool:
    """An engine may try a program that is not there, and so may a step that goes on with `||`."""
    if exit_code in _NOT_RUN:
        return True
    if name in ("", "<string>", "<stdin>"):
        return exit_code in (1, 2)
    uses = re.findall(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])([^;\n]*)", command)
    return any("||" not in rest for rest in uses)


def _lines(log: Log) -> int:
    return sum(piece.count(b"\n") for piece in log.pieces())
