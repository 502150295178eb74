"""Evidence as expressions see it: one name for each step."""

from collections.abc import Iterable

from packaging.version import Version

from harness.evidence.answers import parse_result, response_fields
from harness.evidence.loads import load_fields
from harness.evidence.logs import Log, by_lines
from harness.evidence.model import Evidence, StepRecord
from harness.expressions import MISSING, UNKNOWN, Expression, ExpressionError, Lines
from harness.scenario import installed_among
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)

LARGEST_WHOLE_LOG = 256_000_000


def expression_names(evidence: Evidence, conditions: Iterable[Expression]) -> dict[str, object]:
    """A log is read into memory only if one of the conditions may look at it."""
    read = {step for condition in conditions for step in logs_read_by(condition)}
    plan = evidence.plan
    names = {
        **plan.names,
        "installed": installed_among({name: Version(version) for name, version in plan.packages.items()}),
        **dict.fromkeys(plan.left_out, MISSING),
    }
    for step in plan.steps:
        record = evidence.steps.get(step.id)
        log = _whole(step.id, evidence.logs[step.id]) if step.id in read and step.id in evidence.logs else ""
        if record is None or record.ended is None:
            names[step.id] = UNKNOWN
        else:
            stacks = {"stacks": "\n".join(map(str, record.stacks))} if record.stacks else {}
            names[step.id] = _fields(step, record, record.ended - record.started, log) | stacks
    return names


def logs_read_by(condition: Expression) -> set[str]:
    """The names whose `log` a condition may look at."""
    return {name for name, key in condition.references if key in ("log", None)}


def _whole(step: str, log: Log) -> Lines:
    if log.size > LARGEST_WHOLE_LOG:
        raise ExpressionError(
            f"it reads the log of {step!r}, which is over {LARGEST_WHOLE_LOG // 10**6} MB. "
            "Use the symptom's key `log`, which takes any size, or make the step print less."
        )
    return Lines(by_lines(log.text()))


def _fields(step: PlannedStep, record: StepRecord, seconds: float, log: str) -> dict[str, object]:
    if isinstance(step, PlannedServe):
        seen = {} if record.alive is None else {"alive": record.alive, "exit_code": record.exit_code}
        return {"ready": record.ready, "log": log, "seconds": seconds, **seen}
    if isinstance(step, PlannedRun):
        ending = {"exit_code": record.exit_code, "timed_out": record.timed_out}
        return {**ending, "log": log, "seconds": seconds, **parse_result(record.result)}
    if isinstance(step, PlannedRequest):
        responses = [response_fields(response, step.path) for response in record.responses]
        return responses[0] if step.count is None else {**load_fields(responses), "seconds": seconds}
    if isinstance(step, PlannedMemory) and record.memory is not None:
        return {"mb": round(record.memory / 1e6, 3), "processes": record.processes}
    if isinstance(step, PlannedStop):
        return {"timed_out": record.timed_out, "seconds": seconds}
    return {}
