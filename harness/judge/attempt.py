"""Decide the verdict of one attempt. docs/verdicts.md gives the rules."""

from contextlib import suppress

from harness.judge.checks import Examination, SymptomFinding, first_mishap, has_failed
from harness.judge.drafts import judge_draft
from harness.judge.evidence import Evidence, Fault
from harness.judge.fields import logs_read_by
from harness.judge.harness_faults import find_harness_fault, find_unstarted
from harness.judge.logs import Logs, find_near_match, headline, sight
from harness.judge.runner_faults import find_runner_fault, is_the_symptom
from harness.judge.verdicts import Check, Judgement, Sighting
from harness.patience import OutOfPatience, patience
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import Expression
from harness.scenario.format import Scenario

_SECONDS = 60
_SECONDS_FOR_EACH_MB = 1
_SUCCESS_HELD_TOO = (
    "But `success` held too. If a healthy release does the same, "
    "add a `when` to the symptom that tells them apart."
)


def judge(scenario: Scenario, evidence: Evidence, *, as_finished: bool = False) -> Judgement:
    """With `as_finished`, a draft is judged as any other scenario is."""
    answers = sum(len(item.text) for record in evidence.steps.values() for item in record.responses)
    megabytes = (answers + sum(log.size for log in evidence.logs.values())) / 1e6
    try:
        with patience(_SECONDS + _SECONDS_FOR_EACH_MB * megabytes):
            judgement = _judge(scenario, evidence)
            return judgement if as_finished else judge_draft(scenario, evidence, judgement)
    except ExpressionError as error:
        reason = f"{scenario.file.name} has a check that cannot be used: {error}"
    except OutOfPatience as error:
        reason = str(error)
    return Judgement(verdict="error", reason=reason)


def _judge(scenario: Scenario, evidence: Evidence) -> Judgement:
    if not evidence.faults:
        return _judge_sound_run(scenario, evidence)
    if not any(fault.certain for fault in evidence.faults):
        judgement = _judge_sound_run(scenario, evidence)
        if judgement.verdict == "passed":  # Then the shortage hit something else.
            return judgement
    return _judge_up_to(min(evidence.faults, key=lambda fault: fault.time), scenario, evidence)


def _judge_up_to(fault: Fault, scenario: Scenario, evidence: Evidence) -> Judgement:
    earlier = evidence.before(fault)
    examination = Examination(scenario, earlier)
    symptom = examination.symptom()
    if symptom.holds and not _rests_on_silence(scenario, earlier):
        return _judge_symptom(examination, symptom)
    mishap = first_mishap(evidence)
    return Judgement(
        verdict="error", reason=fault.message, sighting=Logs(evidence).tail(mishap[0]) if mishap else None
    )


def _rests_on_silence(scenario: Scenario, evidence: Evidence) -> bool:
    """Whether the symptom counts on what a running server has not printed: a fault may have kept it back."""
    running = {step for step, record in evidence.steps.items() if record.ready and record.died is None}
    logs = {step: log.cut(0) if step in running else log for step, log in evidence.logs.items()}
    silent = Examination(scenario, evidence.model_copy(update={"logs": logs}))
    return any(
        running & logs_read_by(condition) and silent.check("symptom", condition).holds
        for condition in scenario.document.symptom.when
    )


def _judge_sound_run(scenario: Scenario, evidence: Evidence) -> Judgement:
    examination = Examination(scenario, evidence)
    symptom = examination.symptom()
    if symptom.holds:
        return _judge_symptom(examination, symptom)
    if unstarted := find_unstarted(evidence):
        return Judgement(verdict="error", reason=unstarted[0], checks=symptom.checks, sighting=unstarted[1])
    if evidence.stopped_early:
        reason = (
            "The cell was stopped for a symptom that the whole log does not bear out. Tighten the symptom."
        )
        return Judgement(verdict="error", reason=reason, checks=symptom.checks)
    success = examination.success()
    checks = [*symptom.checks, *success]
    step, mishap = first_mishap(evidence) or (None, None)
    for part in (symptom.checks, [] if mishap else success):
        if unkept := _hinges_on_unkept_text(part, evidence):
            reason = (
                f"The answers of {unkept!r} are too large to keep, and a check needs their text. "
                "Ask for less, or check `bytes`, or send the requests from a script."
            )
            return Judgement(verdict="error", reason=reason, checks=checks)
    failure = mishap or next((_explain(check) for check in success if not check.holds), None)
    near = find_near_match(examination.logs, scenario.document.symptom, symptom.checks)
    if failure is None and near is None:
        processes = [step for step in evidence.plan.steps if step.kind in ("serve", "run")]
        if scenario.document.symptom.shows_in_logs and all(step.helper for step in processes):
            reason = "A helper's log is not searched for the symptom. Take `helper` off the engine's step."
            return Judgement(verdict="error", reason=reason, checks=checks)
        return Judgement(
            verdict="passed", reason="Every step ran, and every success check holds.", checks=checks
        )
    if ours := find_harness_fault(examination.logs, evidence.plan):
        return Judgement(verdict="error", reason=ours[0], checks=checks, sighting=ours[1])
    cause, sighting = _likeliest_cause(examination.logs, step) if failure else ("", None)
    reason = " ".join(filter(None, [failure, cause, near and near[0]]))
    return Judgement(
        verdict="other-failure", reason=reason, checks=checks, sighting=near[1] if near else sighting
    )


def _judge_symptom(examination: Examination, symptom: SymptomFinding) -> Judgement:
    evidence, checks, reason = examination.evidence, symptom.checks, symptom.summary
    # A symptom of answers alone cannot tell our failure from the bug.
    if symptom.sighting is None and (
        ours := find_unstarted(evidence) or find_harness_fault(examination.logs, evidence.plan)
    ):
        return Judgement(verdict="error", reason=ours[0], checks=checks, sighting=ours[1])
    # A runner that does not fit the release may cause any symptom, such as a failed start.
    if (
        symptom.sighting
        and not is_the_symptom(examination.document.symptom, symptom.sighting)
        and (ours := find_runner_fault(examination.logs, evidence.plan))
    ):
        return Judgement(verdict="error", reason=ours[0], checks=checks, sighting=ours[1])
    success: list[Check] = []
    if not any(map(has_failed, evidence.steps.values())):
        with suppress(ExpressionError, OutOfPatience):  # The verdict does not need these checks.
            success = examination.success()
    truths = {check.holds for check in success}
    if truths == {True}:
        checks, reason = [*checks, *success], f"{reason.rstrip('.')}. {_SUCCESS_HELD_TOO}"
    elif None in truths and False not in truths and evidence.stopped_early:
        reason = f"{reason.rstrip('.')}. The cell was stopped before `success` could be checked."
    return Judgement(verdict="reproduced", reason=reason, checks=checks, sighting=symptom.sighting)


def _hinges_on_unkept_text(checks: list[Check], evidence: Evidence) -> str | None:
    """The step whose truncated answer may be all that keeps these checks from holding."""
    if any(check.holds is False for check in checks):
        return None
    read = {name for check in checks if check.holds is None for name, _ in Expression(check.text).references}
    truncated = (
        step for step, record in evidence.steps.items() if any(item.truncated for item in record.responses)
    )
    return next((step for step in truncated if step in read), None)


def _explain(check: Check) -> str:
    seen = ", ".join(f"{path} is {value}" for path, value in check.seen[:4])
    state = "does not hold" if check.holds is False else "cannot be decided"
    return f"The success check `{check.text}` {state}{f' ({seen})' if seen else ''}."


def _likeliest_cause(logs: Logs, step: str | None) -> tuple[str, Sighting | None]:
    """Later tracebacks mostly follow from the first."""
    if found := logs.first_traceback(prefer=step):
        return f"First traceback: {headline(found[1])}", sight(*found)
    return "", logs.tail(step) if step else None
