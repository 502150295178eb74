"""Show an exported cell's commands, logs and answers as they come."""

import sys
from collections import defaultdict

from harness.backends.base import Job
from harness.evidence import StepRecord, plain_text
from harness.run.recorder import Recorder
from harness.scenario.plan import Plan, PlannedMemory, PlannedRequest, PlannedRun, PlannedServe, PlannedStep

_LONGEST_SHOWN = 20_000  # Of an answer, a result, or a line that has not ended.


def say(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


class EchoingRecorder(Recorder):
    """It only prints: the evidence is the recorder's own."""

    def __init__(self, plan: Plan, job: Job) -> None:
        super().__init__(plan, job)
        self._planned = plan.steps
        self._announced: set[str] = set()
        self._concluded: set[str] = set()
        self._unended_lines: dict[str, bytes] = defaultdict(bytes)

    def update(self) -> dict[str, bytes]:
        gained = super().update()
        for step in (step for step in self._planned if step.id in self.steps):
            if step.id not in self._announced:
                self._announced.add(step.id)
                say(f"== {step.id}: {_opening(step)}")
            self._show_log(step.id, gained.get(step.id, b""))
            if step.id not in self._concluded and "ended" in self.steps[step.id]:
                self._concluded.add(step.id)
                for line in _outcome(step, StepRecord(**self.steps[step.id])):
                    say(line)
        return gained

    def show_the_rest(self) -> None:
        while any(self.update().values()):
            pass

    def _show_log(self, step: str, data: bytes) -> None:
        """The start of a line waits for its end, until the log comes to rest."""
        data, is_at_rest = self._unended_lines[step] + data, not data
        end = data.rfind(b"\n") + 1
        end = len(data) if is_at_rest or len(data) - end > _LONGEST_SHOWN else end
        self._unended_lines[step] = data[end:]
        if lines := plain_text(data[:end].decode(errors="replace")).splitlines():
            say("\n".join(f"{step} | {line}" for line in lines))


def _opening(step: PlannedStep) -> str:
    if isinstance(step, PlannedServe | PlannedRun):
        return step.command
    if isinstance(step, PlannedRequest):
        return f"{'GET' if step.payload is None and not step.body else 'POST'} {step.path}"
    return step.kind


def _outcome(step: PlannedStep, record: StepRecord) -> list[str]:
    if isinstance(step, PlannedMemory) and record.memory is not None:
        return [f"== {step.id}: {step.server} holds {record.memory / 1e6:.1f} MB"]
    if isinstance(step, PlannedRun) and record.result is not None:
        return [f"{step.id} | {step.result}: {record.result[:_LONGEST_SHOWN]}"]
    return [
        f"{step.id} | {answer.status or 'no answer'}: {answer.text[:_LONGEST_SHOWN]}"
        + f" ({answer.problem or 'timed out'})" * bool(answer.problem or answer.timed_out)
        for answer in record.responses
    ]
