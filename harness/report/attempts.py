"""An attempt's steps as a page shows them: when each ran, how it ended, and what was sent and answered."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from harness.judge.evidence import Evidence, Response, StepRecord
from harness.judge.streams import is_stream
from harness.judge.verdicts import Check
from harness.report.text import both_ends
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)

_LONGEST_TEXT = 20_000
_LONGEST_STACK = 30_000
_MOST_RESPONSES = 5


@dataclass(frozen=True, slots=True)
class Files:
    """The way to what a page does not hold itself."""

    read_body: Callable[[str], str | None]
    """Gives a `body` file's text, or None if the result does not have it."""
    attach: Callable[[Iterable[str]], str]
    """Stores a text beside the page, and gives its name."""


@dataclass(frozen=True, slots=True)
class ShownText:
    text: str
    whole: str | None = None
    """The file with all of it, if `text` lacks its middle."""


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
    body: ShownText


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
    sent: ShownText | None = None
    body_note: str = ""
    result: ShownText | None = None
    answers: list[Answer] = field(default_factory=list)
    answer_count: int = 0
    all_answers: str | None = None
    """The file with every response, if `answers` are not all."""
    stacks: list[ShownText] = field(default_factory=list)
    is_open: bool = False


def shown_steps(evidence: Evidence, checks: Sequence[Check], files: Files) -> list[ShownStep]:
    """The requests that failed are open. If none did, the first is."""
    steps = [
        _shown(step, evidence.steps.get(step.id), evidence.seconds, files) for step in evidence.plan.steps
    ]
    exchanges = [step.id for step in steps if step.answers or step.sent or step.result]
    telling = (check.text for check in checks if bool(check.holds) == (check.part == "symptom"))
    blamed = {name for text in telling for name in re.findall(r"(?<![\w.])\w+(?=[.\[])", text)}
    failed = [name for name in exchanges if any(map(is_failure, evidence.steps[name].responses))]
    # A scenario may ask for an error on purpose, so what its checks hold against a step comes first.
    crashed = [name for name in failed if any(map(_is_crash, evidence.steps[name].responses))]
    opened = [name for name in exchanges if name in blamed or name in crashed] or failed or exchanges[:1]
    steps = [replace(step, is_open=True) if step.id in opened else step for step in steps]
    return steps + [ShownStep(name, "", "", "left out by its `if`") for name in evidence.plan.left_out]


def is_failure(response: Response) -> bool:
    return (response.status or 0) >= 400 or _is_crash(response)


def _is_crash(response: Response) -> bool:
    return (response.status or 0) >= 500 or not (response.is_whole or response.left) or _has_error(response)


def _has_error(response: Response) -> bool:
    return '"error"' in response.text[-2000:] and is_stream(response)


def _shown(step: PlannedStep, record: StepRecord | None, total: float, files: Files) -> ShownStep:
    kind = (
        step.kind
        + f", on host {step.host}" * bool(step.host)
        + ", helper" * step.helper
        + ", may fail" * step.may_fail
    )
    if record is None:
        return ShownStep(step.id, kind, _action(step), "never ran")
    ended = total if record.ended is None else record.ended
    sent, body_note = _sent(step, record, files)
    answers = _answers(record.responses, files)
    every_answer = (
        f"Response {number}: {_full_outcome(response)}\n{_body(response)}\n\n"
        for number, response in enumerate(record.responses, 1)
    )
    return ShownStep(
        step.id,
        kind,
        _action(step),
        _outcome(step, record),
        record.started,
        ended - record.started,
        _bar(record.started, ended, total),
        _bar(ended, record.died or record.stopped or total, total) if record.ready else None,
        _cut(sent, files) if sent or body_note else None,
        body_note,
        _cut(record.result, files) if record.result else None,
        answers,
        len(record.responses),
        files.attach(every_answer) if len(answers) < len(record.responses) else None,
        [_cut(str(stack), files, _LONGEST_STACK) for stack in record.stacks],
    )


def _cut(text: str, files: Files, most: int = _LONGEST_TEXT) -> ShownText:
    return ShownText(both_ends(text, most), files.attach([text]) if len(text) > most else None)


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
        address = f" of {step.address}" if step.address else ""
        return f"{method} {step.path} on port {step.port}{address}{repeats}{leaving}{behind}"
    if isinstance(step, PlannedMemory | PlannedStop):
        return f"{'stop' if isinstance(step, PlannedStop) else 'measure the memory of'} {step.server}"
    return f"wait {step.seconds:g} s"


def _sent(step: PlannedStep, record: StepRecord, files: Files) -> tuple[str, str]:
    """The headers and the body, and a sentence on where the body is from."""
    if not isinstance(step, PlannedRequest):
        return "", ""
    headers = "".join(f"{name}: {value}\n" for name, value in step.headers.items())
    if not step.body:
        return headers + (step.payload or ""), ""
    if record.written_body is not None:
        return headers + record.written_body, f"The body is the file {step.body}, which a step wrote."
    if (body := files.read_body(step.body)) is None:
        return headers, f"The body was the file {step.body}. The result does not have it."
    return headers + body, f"The body is the scenario's file {step.body}."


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
    if response.problem and response.status is not None:
        return f"{status}, broke off"
    return f"{status}, with an error event" if _has_error(response) else status


def _full_outcome(response: Response) -> str:
    return _answer_outcome(response) + (f" ({response.problem})" if response.problem else "")


def _body(response: Response) -> str:
    return response.text + f"\n[{response.dropped:,} further bytes were not kept]" * response.truncated


def _answers(responses: list[Response], files: Files) -> list[Answer]:
    """The first of each outcome, so that one failure among a thousand is shown; then the first few."""
    firsts = {_answer_outcome(response): index for index, response in reversed(list(enumerate(responses)))}
    chosen = dict.fromkeys([*firsts.values(), *range(min(len(responses), _MOST_RESPONSES))])
    indexes = list(chosen)[: max(_MOST_RESPONSES, len(firsts))]
    return [
        Answer(index + 1, _full_outcome(response), response.seconds, _cut(_body(response), files))
        for index in sorted(indexes, key=lambda index: (not is_failure(responses[index]), index))
        for response in [responses[index]]
    ]
