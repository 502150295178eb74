"""Stay with a running driver: show progress, watch for shortages, and stop it once the verdict is certain."""

import math
import shutil
import time
from collections.abc import Mapping

from harness.backends import Driver, Job
from harness.evidence import Evidence, StepRecord, plain_text
from harness.expressions import patience
from harness.judge import SymptomWatch
from harness.judge.health import has_failed
from harness.progress import Progress
from harness.run.recorder import Recorder
from harness.scenario import Plan, Symptom
from harness.timing import Clock

_TICK = 0.1
_IDLE_AFTER_SYMPTOM = 2
_MOST_AFTER_SYMPTOM = 120
_A_BACKLOG = 1_000_000
_FULL_BELOW = 256_000
_MEMORY_KILL = (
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
            if shortage := _MEMORY_KILL if kills else _full_disk(job):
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
