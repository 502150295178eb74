"""Keep what a draft lacks from being taken for the engine's doing. docs/import.md gives the rules."""

import itertools
import json
import re

from packaging.version import Version

from harness.judge.evidence import Evidence
from harness.judge.harness_faults import find_harness_fault
from harness.judge.logs import Logs, headline, sight
from harness.judge.verdicts import Judgement, Sighting
from harness.scenario.format import Scenario
from harness.scenario.plan import PlannedRequest, PlannedRun, PlannedServe
from harness.tracebacks import causes
from harness.tracebacks.model import Traceback

ENGINE_STARTED = "variant: the engine started"
"""What a draft's script prints once it has."""
ANY_LOG = r"\S"
"""The `log` of a symptom that is only a server's death. The line that it finds tells nothing."""
_REFUSED_FLAG = re.compile(
    r"\berror: (?:unrecognized arguments|argument -|ambiguous option).*"
    r"|(?:(?<=\.py: )|(?<=serve: ))error: .*"  # The parser's own words, as for a flag that was removed.
    r"|\b(?:(?:Engine|Server)Args|LLM)\.__init__\(\) got an unexpected keyword argument .*"
)
_MOST_TRACEBACKS = 200
_LINES_KEPT = 50_000


def judge_draft(scenario: Scenario, evidence: Evidence, judgement: Judgement) -> Judgement:
    """Any other scenario keeps its judgement."""
    document, gaps, logs = scenario.document, evidence.plan.gaps, Logs(evidence)
    if not (document.draft or gaps):
        return judgement
    if judgement.verdict == "error":
        lack = _lack(evidence)
        return _error(judgement, f"{lack} {' '.join(gaps)}".strip()) if lack else judgement
    if judgement.verdict == "reproduced":
        # Any crash may satisfy a symptom such as a server's death, and so may one of ours.
        ours = None if document.symptom.names_traceback else find_harness_fault(logs, evidence.plan)
        if not ours and document.symptom.log and document.symptom.log.pattern == ANY_LOG:
            held = " and ".join(check.source for check in document.symptom.when)
            return judgement.model_copy(update={"reason": f"The symptom holds: {held}"})
        return _error(judgement, *ours) if ours else judgement
    named = " ".join(gaps)
    if judgement.verdict == "passed":
        if gaps:
            return _error(judgement, f"The bug did not show, but a gap in the draft may hide it. {named}")
        if document.has_bug and _is_reported(scenario, evidence):
            if doubts := evidence.plan.doubts:
                return _error(judgement, f"The bug did not show on the reported release. {' '.join(doubts)}")
            doubt = "But the report is about this release, so the draft may lack what the bug needs."
            return judgement.model_copy(update={"reason": f"{judgement.reason} {doubt}"})
        return judgement
    if not document.has_bug and (met := _offer(evidence, logs)):
        return _error(judgement, *met)
    if document.draft and (own := _own_failure(scenario, evidence, logs)):
        return _error(judgement, f"{own} {judgement.reason}" + f" Known gaps: {named}" * bool(gaps))
    if gaps:
        return _error(judgement, f"A gap in the draft may be why it failed. {named} {judgement.reason}")
    return judgement


def _error(judgement: Judgement, reason: str, sighting: Sighting | None = None) -> Judgement:
    changes = {"verdict": "error", "reason": reason, "sighting": sighting or judgement.sighting}
    return judgement.model_copy(update=changes)


def _lack(evidence: Evidence) -> str | None:
    """What a draft's first steps found to be missing."""
    for step in ("needs", "reported_needs"):
        if step in evidence.steps and evidence.steps[step].exit_code and step in evidence.logs:
            said = "".join(evidence.logs[step].cut(_LINES_KEPT).texts()).strip().rpartition("\n")[2]
            return f"The draft lacks a file or a variable that the report does not give ({said[:200]})."
    return None


def _is_reported(scenario: Scenario, evidence: Evidence) -> bool:
    reported, installed = scenario.document.versions.reported, evidence.plan.packages
    return reported is not None and all(
        pin.version is None
        or (pin.name in installed and Version(installed[pin.name]).public == pin.version.public)
        for pin in reported.pins
    )


def _cause(evidence: Evidence, logs: Logs) -> tuple[str, Traceback] | None:
    for step in (step.id for step in evidence.plan.steps):
        if found := list(itertools.islice(logs.tracebacks(step), _MOST_TRACEBACKS)):
            start = "".join(evidence.logs[step].cut(_LINES_KEPT * 100).texts())
            if cause := causes.choose_cause(found, start.split("\n")):
                return step, cause
    return None


def _offer(evidence: Evidence, logs: Logs) -> tuple[str, Sighting] | None:
    if (found := _cause(evidence, logs)) is None:
        return None
    step, cause = found
    keys = causes.describe(cause) or causes.Description(
        causes.short_name(cause.exception), cause.message, None
    )
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in vars(keys).items() if value)
    return (
        f"The draft has no symptom. It met {headline(cause)}. "
        f"If that is the report's bug, add a [symptom] table with {table}.",
        sight(step, cause),
    )


def _own_failure(scenario: Scenario, evidence: Evidence, logs: Logs) -> str | None:
    """What shows that the draft, and not the engine, is at fault."""
    if refusal := logs.first_match(_REFUSED_FLAG):
        said = _REFUSED_FLAG.findall(refusal.text)[:1] or [refusal.text]
        return f"This release refuses a flag of the draft ({said[0][:200]}). Spell it as the release does."
    is_reported = _is_reported(scenario, evidence)
    for step in evidence.plan.steps:
        if (record := evidence.steps.get(step.id)) is None:
            continue
        refused = next((item for item in record.responses if 400 <= (item.status or 0) < 500), None)
        if isinstance(step, PlannedRequest) and refused:
            answer = " ".join(refused.text.split())[:200]
            return f"The server refuses the draft's request {step.id!r} (HTTP {refused.status}: {answer})."
        if isinstance(step, PlannedRun) and (record.exit_code or record.timed_out):
            cause = _cause(evidence, logs)
            if cause and not any(map(causes.engine_file, cause[1].frames)):
                return f"The draft's script {step.id!r} failed in its own code."
        is_down = (isinstance(step, PlannedServe) and not record.ready) or (
            isinstance(step, PlannedRun)
            and bool(record.exit_code or record.timed_out)
            and not logs.first_match(re.compile(ENGINE_STARTED))
        )
        if is_down and (is_reported or evidence.plan.doubts):
            return (
                "The engine did not start as the reporter's did, so the draft lacks something that it needs."
            )
    return None
