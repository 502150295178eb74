"""Evidence as a scenario's checks see it: the fields of each step."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from packaging.version import Version

from harness.judge.evidence import Evidence, Log, Response, StepRecord, by_lines
from harness.judge.streams import is_stream, message_fields, read_stream
from harness.patience import tick
from harness.scenario.expressions.data import MISSING, UNKNOWN, ExpressionError, Lines
from harness.scenario.expressions.expression import Expression
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)
from harness.scenario.planning import installed_among

# Read a page of Prometheus metrics as numbers.


def metric_fields(response: Response) -> dict[str, object]:
    """Nothing, unless the answer is such a page and is whole: half a page would give wrong sums."""
    is_declared = "version=0.0.4" in response.content_type or "openmetrics" in response.content_type
    if not response.is_whole or not (is_declared or response.text.startswith(("# HELP", "# TYPE"))):
        return {}
    from prometheus_client.parser import text_string_to_metric_families

    # Told that a metric is a counter, the parser would add _total to a name that lacks it.
    untyped = "\n".join(line for line in response.text.split("\n") if not line.lstrip().startswith("#"))
    sums: dict[str, float] = defaultdict(float)
    try:
        samples = [item for family in text_string_to_metric_families(untyped) for item in family.samples]
        for sample in samples:
            sums[sample.name] += sample.value
    except (ValueError, IndexError, OverflowError):
        return {}
    return {
        "metrics": dict(sums),
        "samples": [{"name": item.name, "labels": item.labels, "value": item.value} for item in samples],
    }


# What expressions see of an answer, and of a script's result.

_READ_FROM_TEXT = (
    *("text", "json", "events", "done"),
    *("content", "reasoning", "tool_calls", "finish_reason", "metrics", "samples"),
)


def parse_json(text: str | None) -> dict[str, object]:
    """Give `{"json": data}`, or nothing if the text is not JSON: missing data differs from null."""
    try:
        return {} if text is None else {"json": json.loads(text)}
    except (ValueError, RecursionError):
        return {}


def parse_result(text: str | None) -> dict[str, object]:
    """As `parse_json`. Benchmarks append a line for each run, and several lines give a list."""
    if whole := parse_json(text):
        return whole
    lines = [parse_json(line) for line in (text or "").split("\n") if line.strip()]
    return {"json": [line["json"] for line in lines]} if lines and all(lines) else {}


def response_fields(response: Response, path: str = "") -> dict[str, object]:
    """`path` is the request's. It tells which API has answered."""
    tick()
    fields: dict[str, object] = {
        "status": response.status,
        "timed_out": response.timed_out,
        "left": response.left,
        "cut": response.status is not None and response.problem is not None,
        "failed": (response.status or 0) >= 400 or not (response.is_whole or response.left),
        "seconds": response.seconds,
        "bytes": response.size,
        "truncated": response.truncated,
        "done": False,
    }
    if response.status is None:
        return fields
    fields["text"] = response.text
    if is_stream(response):
        stream = read_stream(response, path)
        fields |= stream.fields
        for key, is_shown in (("cut", stream.break_off), ("failed", stream.break_off or stream.error)):
            if not fields[key]:
                fields[key] = bool(is_shown) or (UNKNOWN if response.truncated else False)
    elif parsed := parse_json(response.text):
        fields |= {**parsed, **message_fields(parsed["json"])}
    else:
        fields |= metric_fields(response)
    if response.truncated:  # What is known of the start of an answer must not pass for the whole of it.
        fields |= dict.fromkeys(_READ_FROM_TEXT, UNKNOWN)
    return fields


# What expressions see of a request that was sent many times.

_PERCENTILES = (50, 90, 95, 99)


def load_fields(responses: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """Times are those of the requests that succeeded: a quick refusal must not look like speed."""
    failures = [response["failed"] for response in responses]
    known = UNKNOWN not in failures
    fields: dict[str, object] = {
        "responses": responses,
        "failed": failures.count(True) if known else UNKNOWN,
        "failed_share": failures.count(True) / len(failures) if known else UNKNOWN,
    }
    good = [response for response in responses if response["failed"] is False and not response["left"]]
    for name, key in (("latency", "seconds"), ("first_token", "first_token_seconds")):
        if times := [time for response in good if isinstance(time := response.get(key), int | float)]:
            fields[name] = _summary(times) if known else UNKNOWN
    return fields


def _summary(times: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(times * 2 if len(times) == 1 else times, n=100, method="inclusive")
    percentiles = {f"p{rank}": cuts[rank - 1] for rank in _PERCENTILES}
    return {"min": min(times), "mean": statistics.fmean(times), **percentiles, "max": max(times)}


# Evidence as expressions see it: one name for each step.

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
