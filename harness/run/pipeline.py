"""Run one cell, from deciding whether it applies to storing its result."""

import datetime
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
from harness import emulator
from harness.environment.cache.store import DamageCheck
from harness.environment.lock import Lock
from harness.errors import ReproError, SetupError, explain_os_error
from harness.host import MachineFacts
from harness.judge.attempt import judge
from harness.judge.evidence import Evidence
from harness.judge.verdicts import Verdict, deciding_attempt, is_surprise
from harness.redaction import readable
from harness.results.model import BASELINE_LOCK_NAME, Attempt, LockFacts, ModelFacts, Result, StoredResult
from harness.results.reading import folder_as_stored
from harness.results.writing import PendingResult, ResultStore
from harness.run.attempt import Side, compare, open_baseline, run_attempt
from harness.run.cell import Cell
from harness.run.materials import Materials, snapshot_scenario
from harness.run.placement import Placement, choose_backend, place
from harness.run.resume import EarlierResults, inputs_digest
from harness.run.services import Services
from harness.scenario import expectation
from harness.scenario.expressions.patience import patience
from harness.scenario.snapshot import describe_left_out, private_files, secrets_in, snapshot_digest

_FRAMES_KEPT = 12


class _DamagedCacheError(SetupError):
    """What the cell ran on was damaged, and will be whole when it is next opened."""


def run_cell(
    cell: Cell,
    services: Services,
    store: ResultStore,
    *,
    earlier: EarlierResults | None = None,
    on_running: Callable[[], None] | None = None,
    on_stored: Callable[[StoredResult], None] | None = None,
) -> StoredResult:
    """Run a cell and store its result. A failure on our side is the verdict `error`, never an exception.

    If `earlier` has a result that the cell would only repeat, that one is given instead.
    `on_running` is called once the environment is built. Before each attempt but the first, the result is
    stored as it stands, so that nothing can lose it, and `on_stored` is called with it.
    """
    run = _CellRun(cell, services, earlier or EarlierResults(), on_running, on_stored)
    return run.store(store, lambda draft: run.decide(draft, store.root))


def store_error(cell: Cell, services: Services, store: ResultStore, reason: str) -> StoredResult:
    """Store the result of a cell whose process died before it could do so."""
    run = _CellRun(cell, services, EarlierResults(), None)

    def give_up(draft: PendingResult) -> Result:
        with ExitStack() as stack:
            run.keep_scenario(draft, store.root, stack)
        return run.result("error", reason)

    return run.store(store, give_up)


def intended_result(cell: Cell, services: Services, results: Path) -> Result:
    """All that is known of a cell before it runs, by which stored results are matched. Raises ReproError."""
    run = _CellRun(cell, services, EarlierResults(), None)
    with ExitStack() as stack:
        snapshot = snapshot_scenario(cell.scenario, services, results, stack)
        digest, placement = snapshot_digest(snapshot), place(cell, services)
        run.facts["inputs_digest"] = inputs_digest(cell, placement.lock, services.recipes, snapshot)
    run.lock = placement.lock
    model = services.machine.device_model(cell.hardware)
    run.facts |= {"scenario_digest": digest, "backend": placement.backend, "device_model": model}
    return run.result("error", "")


class _CellRun:
    def __init__(
        self,
        cell: Cell,
        services: Services,
        earlier: EarlierResults,
        on_running: Callable[[], None] | None,
        on_stored: Callable[[StoredResult], None] | None = None,
    ) -> None:
        self.cell = cell
        self.services = services
        self.earlier = earlier
        self.on_running = on_running
        self.on_stored = on_stored
        self.started = datetime.datetime.now(datetime.UTC)
        self.clock = time.monotonic()
        self.lock: Lock | None = None
        self.baseline: Side | None = None
        self.attempts: list[Attempt] = []
        self.has_evidence = False
        self.stand_ins: set[str] = set()
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}  # Further fields of the result, as they become known.

    def store(
        self, store: ResultStore, decide: Callable[[PendingResult], Result | StoredResult]
    ) -> StoredResult:
        draft = None
        try:
            self.facts["scenario_folder"] = folder_as_stored(self.cell.scenario.folder, store.root)
            with store.draft() as draft:
                outcome = decide(draft)
                if isinstance(outcome, StoredResult):
                    return replace(outcome, reused=True)
                return draft.finish(outcome)
        except Exception as error:
            reason = f"The result cannot be stored. {self.explain(error)}"
            if draft and draft.stored:
                self.services.progress.warn(f"{self.cell}: {reason} Its earlier attempts are kept.")
                # What was lost may have overturned the verdict that is kept.
                if self.result_so_far().verdict == draft.stored.result.verdict:
                    return draft.stored
            return StoredResult(self.result("error", reason), None)

    def decide(self, draft: PendingResult, results: Path) -> Result | StoredResult:
        try:
            with ExitStack() as stack:
                snapshot = self.keep_scenario(draft, results, stack)
                if idle := self.reason_not_to_run(draft):
                    return self.earlier.find(idle, attempts=0) or idle
                placement = self.place(draft)
                recipes = self.services.recipes
                self.facts["inputs_digest"] = inputs_digest(self.cell, placement.lock, recipes, snapshot)
                if stored := self.stored_already():
                    return stored
                self.run_on_sound_cache(draft, placement, snapshot)
        except (Exception, SystemExit) as error:
            reason = self.explain(error)
            if not self.attempts and not self.has_evidence:
                return self.result("error", reason)
            if self.attempts_due():
                self.attempts.append(Attempt(verdict="error", reason=reason, seconds=0))
            else:
                self.remark(f"After the last attempt: {reason}")
        return self.result_so_far()

    def explain(self, error: BaseException) -> str:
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

    def keep_scenario(self, draft: PendingResult, results: Path, stack: ExitStack) -> Path:
        snapshot = snapshot_scenario(self.cell.scenario, self.services, results, stack)
        self.facts["scenario_digest"] = snapshot_digest(snapshot)
        if private := private_files(snapshot):
            draft.redactor = draft.redactor.knowing(secrets_in(private))
            self.remark(describe_left_out(private, snapshot))
        if too_large := draft.add_scenario(readable(self.cell.scenario.id), snapshot, private):
            self.notes.append(f"Too large to keep with the result: {', '.join(too_large)}.")
        return snapshot

    def run_on_sound_cache(self, draft: PendingResult, placement: Placement, snapshot: Path) -> None:
        """An attempt on a damaged cache does not count, and is made again after the repair."""
        for is_last in (False, False, True):  # One repair may bring other damage to light.
            try:
                self.open_and_run(draft, placement, snapshot)
            except _DamagedCacheError as damage:
                if is_last:
                    raise SetupError(
                        f"The cache is damaged again after each repair: {damage}. "
                        "See that its disk is not full, and that no step writes to the environment."
                    ) from None
                self.remark(f"The cache was damaged: {damage}. The cell runs again after its repair.")
            else:
                return

    def open_and_run(self, draft: PendingResult, placement: Placement, snapshot: Path) -> None:
        with ExitStack() as stack, self.services.cache.watching() as find_damage:
            try:
                # Models and sources come first: they fail sooner, and cost less when they do.
                materials = Materials(self.cell, placement.lock, snapshot, self.services, stack)
                side = Side(self.cell, materials, stack.enter_context(placement.open()))
                if slowdown := self.cell.scenario.document.slowdown:
                    self.baseline = open_baseline(slowdown, side, placement, self.services, stack)
                    draft.add_lock(self.baseline.materials.lock, BASELINE_LOCK_NAME)
                self.describe(side)
            except Exception as error:
                if damage := find_damage():
                    raise _DamagedCacheError(damage) from error
                raise
            if self.on_running and not self.baseline:  # A build beside it would be measured too.
                self.on_running()
            self.run_attempts(draft, side, find_damage)

    def stored_already(self) -> StoredResult | None:
        if not self.earlier.has_run(self.cell):
            return None
        return self.earlier.find(self.result("error", ""), self.cell.attempts_wanted, self.cell)

    def reason_not_to_run(self, draft: PendingResult) -> Result | None:
        lacking = self.cell.ruled_out or self.services.machine.why_not_held(self.cell.hardware)
        try:
            self.cell = self.services.pin_latest(self.cell)
            if lacking and self.cell.target.unreleased:  # It is not worth a build to learn more.
                return self.result("skipped", lacking)
            self.cell = self.services.with_version(self.cell)
            if (pin := self.cell.target.unreleased) and pin.version:
                self.notes.append(
                    f"In ranges of versions, the commit counts as {pin.name} {pin.version.public}."
                )
            versions = self.cell.target.versions
            if expectation.applicability_needs_lock(self.cell.scenario, versions):
                # A cell that cannot run is not worth pulling an image for.
                lock = (
                    self.services.locks.get(self.services.lock_request(self.cell))
                    if lacking
                    else place(self.cell, self.services).lock
                )
                versions = self.keep(lock, draft).versions
        except SetupError:
            if lacking:
                return self.result("skipped", lacking)
            raise
        if outside := expectation.why_not_applicable(self.cell.scenario, versions):
            return self.result("not-applicable", " ".join([outside, *self.notes[-1:] * bool(pin)]))
        return self.result("skipped", lacking) if lacking else None

    def place(self, draft: PendingResult) -> Placement:
        model = self.services.machine.device_model(self.cell.hardware)
        self.facts |= {"backend": choose_backend(self.cell, self.services), "device_model": model}
        placement = place(self.cell, self.services)
        self.keep(placement.lock, draft)
        self.services.progress.note(f"Backend: {placement}" + f"; devices: {model}" * bool(model))
        self.remark(placement.note)
        return placement

    def keep(self, lock: Lock, draft: PendingResult) -> Lock:
        self.lock = lock
        draft.add_lock(lock)
        return lock

    def remark(self, note: str | None) -> None:
        if note and note not in self.notes:
            self.services.progress.warn(note)
            self.notes.append(note)

    def describe(self, side: Side) -> None:
        materials, runtime = side.materials, side.runtime
        self.facts |= {
            "models": {
                name: ModelFacts(source=item.source, revision=item.revision)
                for name, item in materials.models.items()
            },
            "python": runtime.python_version,
            "image": runtime.image,
            "isolated": runtime.isolation_warning is None,
        }
        self.remark(runtime.isolation_warning)

    def attempts_due(self) -> int:
        wanted = self.cell.attempts_wanted
        return (2 if self.needs_confirming() else wanted) - len(self.attempts)

    def needs_confirming(self) -> bool:
        if self.cell.attempts_wanted > 1 or not self.cell.confirms or not self.attempts:
            return False
        return is_surprise(self.attempts[0].verdict, self.expected())

    def run_attempts(self, draft: PendingResult, side: Side, find_damage: DamageCheck) -> None:
        total = self.cell.attempts_wanted
        while self.attempts_due():
            title = "Running the steps" + f", attempt {len(self.attempts) + 1} of {total}" * (total > 1)
            if self.needs_confirming():
                title = f"Running the steps again, as {self.attempts[0].verdict} is a surprise"
            if self.attempts:
                stored = draft.finish(self.result_so_far())
                if self.on_stored:
                    self.on_stored(stored)
            with self.services.progress.task(title):
                attempt = self.attempt(draft, side)
            is_in_doubt = attempt.verdict != "passed" or is_surprise(attempt.verdict, self.expected())
            if is_in_doubt and (damage := find_damage()):
                raise _DamagedCacheError(damage)
            self.attempts.append(attempt)

    def attempt(self, draft: PendingResult, side: Side) -> Attempt:
        seconds = []

        def keep(evidence: Evidence) -> None:
            draft.add_attempt(len(self.attempts) + 1, evidence)
            self.has_evidence = True
            self.stand_ins.update(evidence.stand_ins)
            seconds.append(evidence.seconds)

        if (slowdown := self.cell.scenario.document.slowdown) and self.baseline:
            judgement = compare(slowdown, side, self.baseline, self.services, keep)
        else:
            with run_attempt(self.cell, side.materials, side.runtime, self.services) as evidence:
                keep(evidence)  # First, so that a fault in judging leaves the logs to look at.
                with patience(check=self.services.clock.check):
                    judgement = judge(self.cell.scenario, evidence)
        return Attempt(**dict(judgement), seconds=round(sum(seconds), 3))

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
        # One probe of a bug that needs several attempts may well pass.
        is_partial = not cell.confirm_surprise and cell.attempts_wanted < cell.scenario.document.attempts
        if cell.target.unreleased or is_partial:
            return None
        versions = self.lock.versions if self.lock else cell.target.versions
        if self.lock is None and expectation.expectation_needs_lock(cell.scenario, cell.variant, versions):
            return None
        return expectation.expected_verdict(cell.scenario, cell.variant, versions)

    def result(self, verdict: Verdict, reason: str, *, unfinished: bool = False) -> Result:
        cell, lock = self.cell, self.lock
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
            emulated=cell.hardware.emulated,
            seconds=round(time.monotonic() - self.clock, 3),
            started=self.started,
            title=cell.scenario.document.title,
            url=cell.scenario.document.url,
            hardware=cell.hardware,
            machine=MachineFacts.gather(),
            harness=harness.__version__,
            as_of=cell.as_of,
            lock=LockFacts(digest=lock.digest, python=lock.python, as_of=lock.as_of) if lock else None,
            emulator=emulator.digest() if cell.hardware.emulated else None,
            profile=cell.hardware.emulated_profile,
            withheld=lock.withheld.describe() if lock else [],
            stand_ins=sorted(self.stand_ins),
            notes=[*map(readable, self.notes)],
            attempts=self.attempts,
            unfinished=unfinished,
            cache_checked=True,
            **self.facts,
        )


def _sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."
