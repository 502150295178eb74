"""Follow what the driver and the emulator write down, and gather it into evidence."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness import emulator
from harness.backends import Job
from harness.evidence import Evidence, Fault, Log, StepRecord
from harness.scenario import Plan

_LARGEST_READ = 4_000_000
_TIMES = ("started", "ended", "died", "stopped")


class _GrowingFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        self._scanned = 0

    def read(self, most: int = -1) -> bytes:
        """What was added since the last call."""
        try:
            with self.path.open("rb") as stream:
                stream.seek(self.position)
                added = stream.read(most)
        except FileNotFoundError:
            return b""
        self.position += len(added)
        return added

    def read_json_lines(self) -> Iterator[dict[str, Any]]:
        """The whole lines that were added. One may hold 100 MB of answers, so it is read once it ends."""
        with suppress(FileNotFoundError), self.path.open("rb") as stream:
            stream.seek(self._scanned)
            while piece := stream.readline(_LARGEST_READ):
                self._scanned = stream.tell()
                if piece.endswith(b"\n"):
                    stream.seek(self.position)
                    size, self.position = self._scanned - self.position, self._scanned
                    with suppress(ValueError):  # A line cut by a full disk, which is reported as such.
                        yield json.loads(stream.read(size).decode())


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
        self.signs_of_life = 0
        """Grows while steps start and end, or the cell's processes compute."""

    @property
    def saw_end(self) -> bool:
        return self._end is not None

    def log_sizes(self) -> dict[str, int]:
        return {step: log.path.stat().st_size for step, log in self._logs.items() if log.path.exists()}

    def update(self) -> dict[str, bytes]:
        """Catch up, and give what each log has gained."""
        for event in self._events.read_json_lines():
            self.signs_of_life += 1
            if "step" in event:
                self.steps[event.pop("step")] |= event | {
                    key: event[key] - self._began for key in _TIMES if key in event
                }
            elif "fault" in event:
                self.add_fault(event["fault"], event["time"], _by_step(event["logs"]))
            elif "end" in event:
                self._end = event
        for entry in self._journal.read_json_lines():
            if "stand_in" in entry:
                self._stand_ins.add(entry["stand_in"])
            else:
                advice = "Run on a real device, or see `repro docs emulator`."
                message = f"The emulator lacks {entry['lacks']}. {advice}"
                self.add_fault(message, entry["time"], _by_step(entry["logs"]))
        return {step: log.read(_LARGEST_READ) for step, log in self._logs.items() if step in self.steps}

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
        sizes = _by_step(self._end["logs"]) if self._end else self.log_sizes()
        return Evidence(
            plan=self._plan,
            steps={step: StepRecord(**facts) for step, facts in self.steps.items()},
            logs={step: Log(self._logs[step].path, size) for step, size in sizes.items()},
            faults=[fault for fault in self.faults if fault.time <= seconds],
            stand_ins=sorted(self._stand_ins),
            stopped_early=stopped_early,
            seconds=seconds,
        )


def _by_step(file_sizes: Mapping[str, int]) -> dict[str, int]:
    return {name.removesuffix(".log"): size for name, size in file_sizes.items()}
