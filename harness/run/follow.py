"""Follow a running driver, and gather what it writes into evidence."""

import json
import math
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness import emulator
from harness.judge.checks import has_failed
from harness.judge.evidence import Evidence, Fault, Log, StepRecord, plain_text
from harness.judge.watch import SymptomWatch
from harness.patience import patience
from harness.progress import Progress
from harness.sandbox.job import Driver, Job
from harness.scenario.format import Symptom
from harness.scenario.plan import Plan
from harness.timing import Clock

# Follow what the driver and the emulator write down, and gather it into evidence.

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
        self._journal = _GrowingFile(job.notes / emulator.JOURNAL_NAME)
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
        journal = []  # What the emulator has noted on other hosts.
        for event in self._events.read_json_lines():
            self.signs_of_life += 1
            if "step" in event:
                self.steps[event.pop("step")] |= event | {
                    key: event[key] - self._began for key in _TIMES if key in event
                }
            elif "fault" in event:
                self.add_fault(
                    event["fault"], event["time"], _by_step(event["logs"]), certain=event["certain"]
                )
            elif "end" in event:
                self._end = event
            elif "journal" in event:
                journal.append(event["journal"])
        for entry in (*journal, *self._journal.read_json_lines()):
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


# Stay with a running driver: show progress, watch for shortages, and stop it once the verdict is certain.

_TICK = 0.1
_IDLE_AFTER_SYMPTOM = 2
_MOST_AFTER_SYMPTOM = 120
_A_BACKLOG = 1_000_000
_FULL_BELOW = 256_000
MEMORY_KILL = (
    "The kernel killed a process for lack of memory. Run fewer things at once, or on a larger machine."
)


def follow(
    driver: Driver,
    job: Job,
    plan: Plan,
    recorder: Recorder,
    symptom: Symptom,
    progress: Progress,
    clock: Clock,
) -> Evidence:
    watch = SymptomWatch(symptom)
    aftermath = _Aftermath(recorder)
    narrator = _Narrator(plan, progress)
    engine_steps = {step.id for step in plan.steps if not step.helper}
    # The last moment at which no shortage had been seen. What came after it may be the shortage's doing.
    sound = time.monotonic(), recorder.log_sizes()
    ended = stopped_early = behind = False
    with patience(check=clock.check):
        while not ended:
            clock.check()
            ended = driver.wait(0 if behind else _TICK)
            now = time.monotonic(), recorder.log_sizes()
            gained = recorder.update()
            behind = any(len(data) > _A_BACKLOG for data in gained.values())
            kills = driver.memory_kills()
            if shortage := MEMORY_KILL if kills else _full_disk(job):
                recorder.add_fault(shortage, *sound, certain=False)
            elif kills is not None:
                sound = now
            narrator.tell(recorder.steps, gained)
            for step in engine_steps.intersection(gained):
                watch.feed(step, gained[step])
            is_decided = any(fault.certain for fault in recorder.faults) or (
                watch.holds and aftermath.is_over()
            )
            if is_decided and not recorder.saw_end:
                stopped_early = True
                driver.stop()
    if not recorder.saw_end:
        words = driver.last_words() or "it was killed"
        recorder.add_fault(f"The driver ended before the cell did: {words}. Run again.", *sound)
    return recorder.evidence(stopped_early=stopped_early)


def _full_disk(job: Job) -> str | None:
    for folder, setting in ((job.folder, "REPRO_CACHE"), (job.temporary, "TMPDIR")):
        if folder.exists() and shutil.disk_usage(folder).free < _FULL_BELOW:
            return f"The disk that holds {folder.parent} is full. Free some space, or move {setting}."
    return None


class _Aftermath:
    """A healthy engine may print the symptom and carry on. The result must say so. A hang is cut short."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._signs = -1
        self._idle_at = self._latest = math.inf
        self._has_failed = False

    def is_over(self) -> bool:
        now = time.monotonic()
        self._latest = min(self._latest, now + _MOST_AFTER_SYMPTOM)
        if self._signs != self._recorder.signs_of_life:
            self._signs, self._idle_at = self._recorder.signs_of_life, now + _IDLE_AFTER_SYMPTOM
            self._has_failed = any(has_failed(StepRecord(**facts)) for facts in self._recorder.steps.values())
        return self._has_failed or now > min(self._idle_at, self._latest)


class _Narrator:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._kinds = {step.id: step.kind for step in plan.steps}
        self._progress = progress
        self._told: set[str] = set()

    def tell(self, steps: Mapping[str, Mapping[str, object]], gained: Mapping[str, bytes]) -> None:
        for step, facts in steps.items():
            self._once(f"{step}: {'starting' if self._kinds[step] == 'serve' else 'running'}")
            if facts.get("ready"):
                self._once(f"{step}: ready")
        for step, data in gained.items():
            if lines := plain_text(data[-1000:].decode(errors="replace")).strip().splitlines():
                self._progress.detail(f"{step}: {lines[-1]}")

    def _once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._progress.note(text)
