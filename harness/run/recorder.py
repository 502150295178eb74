"""Follow what the driver and the emulator write down, and gather it into evidence."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness import emulator
from harness.backends import Job
from harness.evidence import Evidence, Fault, StepRecord
from harness.scenario import Plan

_TIMES = ("started", "ended", "died")


class _GrowingFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.data = bytearray()
        self._parsed = 0

    def read(self) -> bytes:
        """What was added since the last call."""
        try:
            with self._path.open("rb") as stream:
                stream.seek(len(self.data))
                added = stream.read()
        except FileNotFoundError:
            return b""
        self.data += added
        return added

    def read_json_lines(self) -> Iterator[dict[str, Any]]:
        self.read()
        while (end := self.data.find(b"\n", self._parsed)) >= 0:
            line, self._parsed = self.data[self._parsed : end], end + 1
            try:
                yield json.loads(line)
            except ValueError:  # A line cut by a full disk, which is reported as such.
                continue


class Recorder:
    def __init__(self, plan: Plan, job: Job) -> None:
        self._plan = plan
        self._began = time.monotonic()
        self._events = _GrowingFile(job.events)
        self._journal = _GrowingFile(job.logs / emulator.JOURNAL_NAME)
        self._logs = {step.id: _GrowingFile(job.logs / f"{step.id}.log") for step in plan.steps}
        self._stand_ins: set[str] = set()
        self._end: dict[str, Any] | None = None
        self.steps: dict[str, dict[str, Any]] = defaultdict(dict)
        self.faults: list[Fault] = []

    @property
    def saw_end(self) -> bool:
        return self._end is not None

    def log_sizes(self) -> dict[str, int]:
        return {step: len(log.data) for step, log in self._logs.items()}

    def update(self) -> dict[str, bytes]:
        """Catch up, and give what each log has gained."""
        for event in self._events.read_json_lines():
            if "step" in event:
                self.steps[event.pop("step")] |= event | {
                    key: event[key] - self._began for key in _TIMES if key in event
                }
            elif "fault" in event:
                self.add_fault(event["fault"], event["time"], _by_step(event["logs"]))
            else:
                self._end = event
        for entry in self._journal.read_json_lines():
            if "stand_in" in entry:
                self._stand_ins.add(entry["stand_in"])
            else:
                message = (
                    f"The emulator lacks {entry['lacks']}. Run on a real device, or see docs/emulator.md."
                )
                self.add_fault(message, entry["time"], _by_step(entry["logs"]))
        return {step: log.read() for step, log in self._logs.items() if step in self.steps}

    def add_fault(
        self, message: str, when: float, log_sizes: dict[str, int], *, certain: bool = True
    ) -> None:
        if not any(fault.message == message for fault in self.faults):
            self.faults.append(
                Fault(message=message, time=when - self._began, log_sizes=log_sizes, certain=certain)
            )

    def evidence(self, *, stopped_early: bool) -> Evidence:
        """Everything up to the start of teardown."""
        seconds = (self._end["time"] if self._end else time.monotonic()) - self._began
        sizes = (
            _by_step(self._end["logs"])
            if self._end
            else {step: len(log.data) for step, log in self._logs.items() if log.data}
        )
        return Evidence(
            plan=self._plan,
            steps={step: StepRecord(**facts) for step, facts in self.steps.items()},
            logs={step: bytes(self._logs[step].data[:size]) for step, size in sizes.items()},
            faults=[fault for fault in self.faults if fault.time <= seconds],
            stand_ins=sorted(self._stand_ins),
            stopped_early=stopped_early,
            seconds=seconds,
        )


def _by_step(file_sizes: Mapping[str, int]) -> dict[str, int]:
    return {name.removesuffix(".log"): size for name, size in file_sizes.items()}
