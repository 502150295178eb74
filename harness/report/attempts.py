"""An attempt as a cell's page shows it."""

import codecs
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from harness.judge.evidence import Evidence, Response, StepRecord, plain_text
from harness.report.text import both_ends
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)
from harness.tracebacks.model import Traceback
from harness.tracebacks.scanner import Scanner

# A log as a page shows it: whole, or else its start, its tracebacks and its end.

_START = 20_000
_END = 40_000
_PIECE = 1 << 20
_MOST_TRACEBACKS = 20
_LONGEST_TRACEBACK = 12_000


@dataclass
class Repeated:
    """A traceback, and how often the log has one of the same class from the same frame."""

    line: int
    text: str
    count: int = 1


@dataclass(frozen=True)
class Excerpt:
    size: int
    start: str
    end: str | None = None
    """None if `start` is the whole log."""
    tracebacks: list[Repeated] = field(default_factory=list)
    further_tracebacks: int = 0


def excerpt(log: BinaryIO) -> Excerpt:
    size = os.fstat(log.fileno()).st_size
    if size <= _START + _END:
        return Excerpt(size, _text(log.read()))
    start = log.read(_START)
    log.seek(size - _END)
    end = log.read(_END)
    # Cut at line ends, unless the lines are too long for that.
    start, end = start.rpartition(b"\n")[0] or start, end.partition(b"\n")[2] or end
    distinct: dict[object, Repeated] = {}
    further = 0
    for found in _tracebacks(log):
        key = found.exception, found.frames[-1:]
        if key in distinct:
            distinct[key].count += 1
        elif len(distinct) < _MOST_TRACEBACKS:
            distinct[key] = Repeated(found.line, both_ends(found.text, _LONGEST_TRACEBACK))
        else:
            further += 1
    return Excerpt(size, _text(start), _text(end), list(distinct.values()), further)


def _text(data: bytes) -> str:
    return plain_text(data.decode(errors="replace")).replace("\r", "\n")


def _tracebacks(log: BinaryIO) -> Iterator[Traceback]:
    log.seek(0)
    scanner = Scanner()
    for text in codecs.iterdecode(iter(lambda: log.read(_PIECE), b""), "utf-8", errors="replace"):
        yield from scanner.feed(text)
    yield from scanner.finish()


# An attempt's steps as a page shows them: when each ran, how it ended, and what was sent and answered.

_LONGEST_TEXT = 8_000
_LONGEST_STACK = 30_000
_MOST_RESPONSES = 5


@dataclass(frozen=True, slots=True)
class Bar:
    """In percent of the attempt's time."""

    left: float
    width: float


@dataclass(frozen=True, slots=True)
class Answer:
    number: int
    outcome: str
    seconds: float
    text: str


@dataclass(frozen=True, slots=True)
class ShownStep:
    id: str
    kind: str
    action: str
    """Its command, or its method and path."""
    outcome: str
    started: float | None = None
    seconds: float = 0
    bar: Bar | None = None
    serving: Bar | None = None
    """How long a server stayed up once it was ready."""
    sent: str = ""
    result: str = ""
    answers: list[Answer] = field(default_factory=list)
    answer_count: int = 0
    stacks: list[str] = field(default_factory=list)


def shown_steps(evidence: Evidence) -> list[ShownStep]:
    steps = [_shown(step, evidence.steps.get(step.id), evidence.seconds) for step in evidence.plan.steps]
    return steps + [ShownStep(name, "", "", "left out by its `if`") for name in evidence.plan.left_out]


def _shown(step: PlannedStep, record: StepRecord | None, total: float) -> ShownStep:
    kind = step.kind + ", helper" * step.helper + ", may fail" * step.may_fail
    if record is None:
        return ShownStep(step.id, kind, _action(step), "never ran")
    ended = total if record.ended is None else record.ended
    return ShownStep(
        step.id,
        kind,
        _action(step),
        _outcome(step, record),
        record.started,
        ended - record.started,
        _bar(record.started, ended, total),
        _bar(ended, record.died or record.stopped or total, total) if record.ready else None,
        _sent(step),
        both_ends(record.result or "", _LONGEST_TEXT),
        _answers(record.responses),
        len(record.responses),
        [both_ends(str(stack), _LONGEST_STACK) for stack in record.stacks],
    )


def _bar(start: float, end: float, total: float) -> Bar:
    scale = 100 / total if total > 0 else 0
    left = max(0.0, min(99.4, start * scale))
    return Bar(round(left, 2), round(max(0.6, min(100 - left, (end - start) * scale)), 2))


def _action(step: PlannedStep) -> str:
    if isinstance(step, PlannedServe | PlannedRun):
        return "".join(f"{name}={value} " for name, value in step.env.items()) + step.command
    if isinstance(step, PlannedRequest):
        method = "GET" if step.payload is None and step.body is None else "POST"
        repeats = f", {step.count} times, {step.concurrency} at once" if step.count else ""
        leaving = f", leaving after {step.leave_after:g} s" if step.leave_after else ""
        behind = ", in the background" * step.background
        return f"{method} {step.path} on port {step.port}{repeats}{leaving}{behind}"
    if isinstance(step, PlannedMemory | PlannedStop):
        return f"{'stop' if isinstance(step, PlannedStop) else 'measure the memory of'} {step.server}"
    return f"wait {step.seconds:g} s"


def _sent(step: PlannedStep) -> str:
    if not isinstance(step, PlannedRequest):
        return ""
    headers = "".join(f"{name}: {value}\n" for name, value in step.headers.items())
    body = f"[the file {step.body}]" if step.body else step.payload or ""
    return both_ends(headers + body, _LONGEST_TEXT)


def _outcome(step: PlannedStep, record: StepRecord) -> str:
    if isinstance(step, PlannedServe) and record.died is not None:
        return f"exited with code {record.exit_code} {'after' if record.ready else 'before'} it was ready"
    if record.ended is None:
        return "still going when the cell ended"
    if isinstance(step, PlannedServe):
        if not record.ready:
            return "not ready in time" if record.timed_out else "not ready"
        alive = f", and alive {'until it was stopped' if record.stopped else 'at the end'}"
        return "ready" + {True: alive, False: ", then no longer answered", None: ""}[record.alive]
    if isinstance(step, PlannedMemory):
        return "the server had died" if record.memory is None else f"{record.memory / 1e6:,.1f} MB"
    if isinstance(step, PlannedStop):
        return "killed, as it did not end in time" if record.timed_out else "stopped"
    if isinstance(step, PlannedRun):
        return "timed out" if record.timed_out else f"exited with code {record.exit_code}"
    counts = Counter(map(_answer_outcome, record.responses))
    many = len(record.responses) > 1
    return (
        ", ".join(f"{outcome} ({count})" if many else outcome for outcome, count in counts.items()) or "done"
    )


def _answer_outcome(response: Response) -> str:
    status = "no answer" if response.status is None else f"status {response.status}"
    if response.timed_out or response.left:
        return f"{status}, {'the client left' if response.left else 'timed out'}"
    return f"{status}, broke off" if response.problem and response.status is not None else status


def _answers(responses: list[Response]) -> list[Answer]:
    """The first of each outcome, so that one failure among a thousand is shown; then the first few."""
    firsts = {_answer_outcome(response): index for index, response in reversed(list(enumerate(responses)))}
    chosen = dict.fromkeys([*firsts.values(), *range(min(len(responses), _MOST_RESPONSES))])
    return [
        Answer(
            index + 1,
            _answer_outcome(response) + (f" ({response.problem})" if response.problem else ""),
            response.seconds,
            both_ends(response.text, _LONGEST_TEXT)
            + f"\n[{response.dropped:,} further bytes were not kept]" * response.truncated,
        )
        for index in sorted(list(chosen)[: max(_MOST_RESPONSES, len(firsts))])
        for response in [responses[index]]
    ]
