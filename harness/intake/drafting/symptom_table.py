"""The draft's `[symptom]`, and the success checks that follow from it."""

import json
import re
from collections.abc import Sequence

from harness.intake.drafting.steps import DraftStep, Notes
from harness.intake.finding.findings import Findings
from harness.intake.finding.symptom import Symptom
from harness.judge.drafts import ANY_LOG, ENGINE_STARTED
from harness.scenario.checks import plain_part
from harness.tracebacks.causes import escape

# An emulated engine starts within minutes, and a tiny model answers within seconds.
_SECONDS_OF_A_HANG = {"request": 120, "serve": 900, "run": 900}


def symptom_table(findings: Findings, steps: Sequence[DraftStep], notes: Notes) -> dict[str, object]:
    found = findings.symptom
    keys = (
        {}
        if found is None
        else _of_traceback(found)
        if found.exception or found.function
        else _of_sign(found, steps)
    )
    if keys and found and found.is_a_benchmarks:  # It may fail so whenever a server has died.
        keys["when"] = [f"{step.id}.alive" for step in steps if "serve" in step.keys and step.has_log]
    if found is None or not keys:
        text = "The report shows no error to check a cell for. Add a [symptom] table with `log` or `when`."
        notes.miss("symptom", text)
    elif findings.mixes_posts:
        notes.say(
            "symptom", "The error and the command are from different posts. Check that they are one bug."
        )
    if found and found.exception and not found.frames:
        notes.miss(
            "symptom", "The report has the exception but no frame. Add `function` once you see it.", ()
        )
    elif found and keys and not (found.exception or found.function):
        notes.say("symptom", "The report has no traceback, so the symptom is what it describes. Check it.")
    return {key: value for key, value in keys.items() if value}


def unseen(findings: Findings, steps: Sequence[DraftStep]) -> list[str]:
    """A release that renamed the function, and swallows the error, must not pass."""
    found = findings.symptom
    text = plain_part(found.message or "") if found and (found.exception or not found.when) else ""
    if len(text) < 12 or not text.isascii():
        return []
    literal = f"'{text}'" if not set(text) & set("'\\\t") else json.dumps(text)
    return [f"{literal} not in {step.id}.log" for step in steps if step.has_log]


def _of_traceback(found: Symptom) -> dict[str, object]:
    message = plain_part(found.message or "")
    return {"exception": found.exception, "message": message, "function": found.function, "log": found.log}


def _of_sign(found: Symptom, steps: Sequence[DraftStep]) -> dict[str, object]:
    asked = [step for step in steps if "request" in step.keys and step.id != "again"]
    engines = [step for step in steps if step.has_log]
    is_hang = any(re.search("timed_out|is none", check) for check in found.when)
    if is_hang:
        for step in steps:
            for kind in step.keys.keys() & _SECONDS_OF_A_HANG:
                step.keys["timeout"] = _SECONDS_OF_A_HANG[kind]
    if not found.when:
        return {"log": found.log}
    if not engines:
        return {}
    if "serve" in engines[0].keys and (asked or "REQUEST" not in "".join(found.when)):
        each = " and ".join(
            check for check in found.when if check.startswith("REQUEST") or check.endswith("REQUEST.text")
        )
        any_of = [re.sub(r"REQUEST(?=\.\w+(?: == \d+)?(?: and |$))", step.id, each) for step in asked if each]
        own = (check for check in found.when if "ENGINE." in check[:11] or check.endswith("ENGINE.log"))
        when = [check.replace("ENGINE", engines[0].id) for check in own]
        when += any_of if len(any_of) < 2 else [" or ".join(f"({text})" for text in any_of)]
        return {"log": found.log, "when": when}
    last = engines[-1].id  # A script or a benchmark. What a server would answer, it can only print.
    # The reporter's engine was running, so a start that fails or is slow must not count.
    was_up = "serve" not in engines[0].keys and bool({"ENGINE.ready", "REQUEST.timed_out"} & set(found.when))
    if found.log == ANY_LOG or (was_up and "script.py" not in engines[-1].files):
        return {}
    started = [f"'{ENGINE_STARTED}' in {last}.log"] * was_up
    if is_hang:
        return {"log": found.log, "when": [*started, f"{last}.timed_out"]}
    if found.log:
        return {"log": found.log, "when": [*started, f"{last}.exit_code != 0"]}
    return {"log": escape(found.message or "")} if found.said else {}
