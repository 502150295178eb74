"""What is known of a cell as it goes through the pipeline, and the result that this makes at any moment."""

import datetime
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field

import harness
from harness import emulator
from harness.environment.lock import Lock
from harness.errors import ReproError, explain_os_error
from harness.host import ImageFacts, MachineFacts
from harness.judge.verdicts import Verdict, deciding_attempt, is_surprise
from harness.progress import Progress
from harness.redaction import readable
from harness.results.model import Attempt, CommitFacts, LockFacts, ModelFacts, Result
from harness.run.cell import Cell
from harness.sandbox.rehearsal import Rehearsal
from harness.scenario import expectation

_FRAMES_KEPT = 12
_REHEARSED = "A rehearsal of {}: the emulator took the place of the driver. Nothing ran on a real device."


@dataclass
class CellRecord:
    """The fields are in the order in which they become known. `Result` describes those of the same name."""

    cell: Cell
    progress: Progress
    rehearsal: Rehearsal | None = None
    started: datetime.datetime = field(default_factory=lambda: datetime.datetime.now(datetime.UTC))
    clock: float = field(default_factory=time.monotonic)
    scenario_folder: str | None = None
    scenario_digest: str | None = None
    commit: CommitFacts | None = None
    backend: str | None = None
    device_model: str | None = None
    lock: Lock | None = None
    inputs_digest: str | None = None
    models: dict[str, ModelFacts] = field(default_factory=dict)
    python: str | None = None
    image: ImageFacts | None = None
    isolated: bool | None = None
    has_evidence: bool = False
    debugged: bool = False
    stand_ins: set[str] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def warn(self, note: str | None) -> None:
        if note and note not in self.notes:
            self.progress.warn(note)
            self.notes.append(note)

    def explain(self, error: BaseException) -> str:
        """The reason for an `error`. The traceback of an unexpected one goes into the notes."""
        if isinstance(error, ReproError):
            return str(error)
        if isinstance(error, OSError):
            return explain_os_error(error)
        traceback.clear_frames(error.__traceback__)  # They may hold what has used up the memory.
        self.notes.append("".join(traceback.format_exception(error, limit=-_FRAMES_KEPT, chain=False)))
        if isinstance(error, MemoryError):
            return (
                "repro ran out of memory (MemoryError). Give it more, or have the steps send and print less."
            )
        summary = f"{type(error).__name__}: {error}"[:300]
        return f"This is a fault in repro itself ({summary}). Please report it, with the result's notes."

    def attempts_due(self) -> int:
        return (2 if self.needs_confirming() else self.cell.attempts_wanted) - len(self.attempts)

    def needs_confirming(self) -> bool:
        if self.cell.attempts_wanted > 1 or not self.cell.confirms or not self.attempts:
            return False
        verdict = self.attempts[0].verdict
        return is_surprise(verdict, self.expected()) or is_surprise(verdict, self.cell.last_verdict)

    def result_after(self, error: BaseException) -> Result:
        """Attempts that finished before the error are kept."""
        reason = self.explain(error)
        if not self.attempts and not self.has_evidence:
            return self.result("error", reason)
        if self.attempts_due():
            self.attempts.append(Attempt(verdict="error", reason=reason, seconds=0))
        else:
            self.warn(f"After the last attempt: {reason}")
        return self.result_so_far()

    def result_so_far(self) -> Result:
        """A pass takes every attempt that was asked for, but stands if only its confirmation is lacking."""
        attempts, wanted = self.attempts, self.cell.attempts_wanted
        if self.needs_confirming() and (len(attempts) == 1 or attempts[1].verdict == "error"):
            why = f"was an error. {attempts[1].reason}" if attempts[1:] else "did not finish."
            reason = f"{_sentence(attempts[0].reason)} Not confirmed: the second attempt {why}"
            return self.result(attempts[0].verdict, reason, unfinished=True)
        deciding = attempts[deciding_attempt([attempt.verdict for attempt in attempts])]
        if len(attempts) >= wanted:
            return self.result(deciding.verdict, deciding.reason)
        count = f"Only {sum(item.verdict != 'error' for item in attempts)} of {wanted} attempts finished"
        if deciding.verdict == "passed":
            return self.result("error", f"{count}, with no failure so far. Run again.", unfinished=True)
        return self.result(deciding.verdict, f"{_sentence(deciding.reason)} {count}.", unfinished=True)

    def expected(self) -> Verdict | None:
        cell = self.cell
        if cell.expect:
            return cell.expect
        # One probe of a bug that needs several attempts may well pass.
        is_partial = not cell.confirm_surprise and cell.attempts_wanted < cell.scenario.document.attempts
        if cell.target.unreleased or is_partial or cell.changes or self.debugged:
            return None
        versions = self.lock.versions if self.lock else cell.target.versions
        if self.lock is None and expectation.expectation_needs_lock(cell.scenario, cell.variant, versions):
            return None
        return expectation.expected_verdict(cell.scenario, cell.variant, versions)

    def result(self, verdict: Verdict, reason: str, *, unfinished: bool = False) -> Result:
        cell, lock, rehearsal = self.cell, self.lock, self.rehearsal
        hardware = rehearsal.as_emulated(cell.hardware) if rehearsal else cell.hardware
        expected = None
        # The fault that is being told may lie in the expectation itself.
        with suppress(*[Exception] * (verdict == "error")):
            expected = None if verdict == "not-applicable" else self.expected()
        return Result(
            scenario=readable(cell.scenario.id),
            variant=cell.variant,
            target=str(cell.target),
            verdict=verdict,
            expected=expected,
            surprise=is_surprise(verdict, expected),
            reason=readable(reason),
            emulated=hardware.emulated,
            rehearsal=str(rehearsal) if rehearsal else None,
            seconds=round(time.monotonic() - self.clock, 3),
            started=self.started,
            title=cell.scenario.document.title,
            url=cell.scenario.document.url,
            hardware=hardware,
            machine=MachineFacts.gather(),
            harness=harness.__version__,
            as_of=cell.as_of,
            lock=LockFacts(digest=lock.digest, python=lock.python, as_of=lock.as_of) if lock else None,
            emulator=emulator.digest() if hardware.emulated else None,
            profile=rehearsal.profile if rehearsal and hardware.emulated else hardware.emulated_profile,
            withheld=lock.withheld.describe() if lock else [],
            stand_ins=sorted(self.stand_ins),
            notes=[*[_REHEARSED.format(rehearsal)] * bool(rehearsal), *map(readable, self.notes)],
            attempts=self.attempts,
            unfinished=unfinished,
            cache_checked=True,
            scenario_folder=self.scenario_folder,
            scenario_digest=self.scenario_digest,
            inputs_digest=self.inputs_digest,
            commit=self.commit,
            backend=self.backend,
            device_model=None if rehearsal else self.device_model,
            models=self.models,
            python=self.python,
            image=self.image,
            isolated=self.isolated,
            confined=cell.confined,
            vars=dict(cell.changes.vars),
            env={name: readable(value) for name, value in cell.changes.env.items()},
            patch=cell.changes.patch.digest if cell.changes.patch else None,
            debugged=self.debugged,
        )


def _sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."
