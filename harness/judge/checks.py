"""Examine evidence: how the steps went, and whether the symptom and the success checks hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from harness.judge.evidence import Evidence, Response, StepRecord
from harness.judge.fields import expression_names
from harness.judge.logs import Logs, headline, sight
from harness.judge.streams import is_stream, read_stream
from harness.judge.verdicts import Check, Sighting
from harness.scenario.expressions.expression import Expression
from harness.scenario.format import Scenario, Symptom
from harness.scenario.plan import PlannedRequest, PlannedRun, PlannedServe, PlannedStep

# What went wrong with the steps themselves, whatever a scenario's checks say.


def first_mishap(evidence: Evidence) -> tuple[str, str] | None:
    """The earliest step that failed without leave to, and how."""
    found = []
    for step in evidence.plan.steps:
        record = evidence.steps.get(step.id)
        if not step.may_fail and (mishap := _mishap(step, record)):
            found.append((_time(record), step.id, mishap))
    return min(found, key=lambda item: item[0])[1:] if found else None


def dead_servers(evidence: Evidence) -> list[str]:
    vital = (step.id for step in evidence.plan.steps if not step.may_fail)
    return [step for step in vital if step in evidence.steps and evidence.steps[step].died is not None]


def has_failed(record: StepRecord) -> bool:
    """Whether a step has visibly gone wrong, at a glance. One that is still going has not."""
    is_unanswered = any(
        (item.status or 0) >= 500
        or not (item.is_whole or item.left)
        or (is_stream(item) and '"error"' in item.text[-2000:])
        for item in record.responses
    )
    return is_unanswered or record.timed_out or record.died is not None or bool(record.exit_code)


def _time(record: StepRecord | None) -> float:
    if record is not None and record.died is not None:
        return record.died
    if record is None or record.ended is None or record.ready:
        return float("inf")
    return record.ended


def _mishap(step: PlannedStep, record: StepRecord | None) -> str | None:
    if record is None:
        return f"The step {step.id!r} never ran."
    if isinstance(step, PlannedServe):
        return _server_mishap(step, record)
    if record.ended is None:
        return f"The step {step.id!r} was cut short."
    if isinstance(step, PlannedRun):
        if record.timed_out:
            return f"The script {step.id!r} did not end within {step.timeout:g} s."
        return (
            f"The script {step.id!r} exited with code {record.exit_code}." if record.exit_code != 0 else None
        )
    if isinstance(step, PlannedRequest) and (
        failed := [why for item in record.responses if (why := _why_unanswered(item, step))]
    ):
        which = f"{len(failed)} of the {step.count} requests of" if step.count else "The request"
        return f"{which} {step.id!r} {failed[0]}."
    return None


def _server_mishap(step: PlannedServe, record: StepRecord) -> str | None:
    if record.died is not None:
        when = "" if record.ready else " before it was ready"
        return f"The server {step.id!r} exited with code {record.exit_code}{when}."
    if not record.ready:
        return f"The server {step.id!r} was not ready{f' within {step.timeout:g} s' * record.timed_out}."
    return None if record.alive else f"The server {step.id!r} no longer answers."


def _why_unanswered(response: Response, step: PlannedRequest) -> str | None:
    if response.timed_out and not response.left:
        return f"got no whole answer within {step.timeout:g} s"
    if not (response.is_whole or response.left):
        what = "no answer" if response.status is None else "an answer that broke off"
        return f"got {what} ({response.problem})"
    if not is_stream(response):
        return None
    stream = read_stream(response, step.path, with_message=False)
    if stream.error:
        return f"got a stream with an error event ({stream.error})"
    return stream.break_off and f"got a stream that broke off ({stream.break_off})"


# Evaluate a scenario's symptom and its success checks on evidence.


@dataclass(frozen=True)
class SymptomFinding:
    checks: list[Check]
    summary: str
    sighting: Sighting | None

    @property
    def holds(self) -> bool:
        return bool(self.checks) and all(check.holds for check in self.checks)


class Examination:
    def __init__(self, scenario: Scenario, evidence: Evidence) -> None:
        self.document = scenario.document
        self.evidence = evidence
        self.logs = Logs(evidence)

    @cached_property
    def _names(self) -> dict[str, object]:
        return expression_names(self.evidence, [*self.document.symptom.when, *self.document.success.when])

    def check(self, part: Literal["symptom", "success"], condition: Expression) -> Check:
        outcome = condition.evaluate(self._names)
        return Check(
            part=part,
            text=condition.source,
            holds=outcome.holds,
            seen=list(outcome.seen),
            problem=outcome.problem,
        )

    def success(self) -> list[Check]:
        return [self.check("success", condition) for condition in self.document.success.when]

    def symptom(self) -> SymptomFinding:
        symptom = self.document.symptom
        checks, sightings, summaries = [], [], []
        if symptom.names_traceback:
            wanted = (symptom.exception, symptom.message, symptom.function)
            found = self.logs.first_traceback(lambda traceback: traceback.matches(*wanted))
            checks.append(Check(part="symptom", text=_describe_traceback(symptom), holds=found is not None))
            if found:
                sightings.append(sight(*found))
                summaries.append(f"{found[0]}: {headline(found[1])}")
        if symptom.log is not None:
            lines = self.logs.first_match(symptom.log)
            checks.append(
                Check(part="symptom", text=f"a log matches {symptom.log.pattern}", holds=lines is not None)
            )
            if lines:
                sightings.append(lines)
                summaries.append(f"{lines.step}: {' '.join(lines.text.split())[:300]}")
        checks += [self.check("symptom", condition) for condition in symptom.when]
        if symptom.when and not symptom.shows_in_logs:
            checks.append(Check(part="symptom", text="no server died", holds=not dead_servers(self.evidence)))
        summaries.append(f"The symptom holds: {' and '.join(condition.source for condition in symptom.when)}")
        return SymptomFinding(checks, summaries[0], next(iter(sightings), None))


def _describe_traceback(symptom: Symptom) -> str:
    parts = (("of", symptom.exception), ("that says", symptom.message), ("through", symptom.function))
    return " ".join(["a traceback", *(f'{word} "{value}"' for word, value in parts if value)])
