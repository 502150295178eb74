"""Run one cell, from deciding whether it applies to storing its result."""

import datetime
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
from harness import emulator
from harness.environment import Lock
from harness.errors import ReproError, SetupError, explain_os_error
from harness.evidence import Evidence
from harness.hardware import MachineFacts
from harness.judge import Verdict, deciding_attempt, is_surprise, judge
from harness.results import Attempt, LockFacts, ModelFacts, Result, ResultStore, StoredResult
from harness.results.model import BASELINE_LOCK_NAME
from harness.results.writing import Draft
from harness.run.attempt import run_attempt
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.comparison import Side, compare, open_baseline
from harness.run.inputs import inputs_digest
from harness.run.materials import Materials, snapshot_scenario
from harness.run.placement import Placement, choose_backend, place
from harness.run.resume import Earlier
from harness.scenario import expectation
from harness.scenario.snapshot import snapshot_digest


def run_cell(
    cell: Cell,
    bench: Bench,
    store: ResultStore,
    *,
    earlier: Earlier | None = None,
    on_running: Callable[[], None] | None = None,
) -> StoredResult:
    """Run a cell and store its result. A failure on our side is the verdict `error`, never an exception.

    If `earlier` has a result that the cell would only repeat, that one is given instead.
    `on_running` is called once the environment is built.
    """
    run = _CellRun(cell, bench, earlier or Earlier(), on_running)
    try:
        with store.draft() as draft:
            outcome = run.decide(draft, store.root)
            return (
                replace(outcome, reused=True) if isinstance(outcome, StoredResult) else draft.finish(outcome)
            )
    except OSError as error:
        return StoredResult(
            run.result("error", f"The result cannot be stored. {explain_os_error(error)}"), None
        )


def intended_result(cell: Cell, bench: Bench, results: Path) -> Result:
    """All that is known of a cell before it runs, by which stored results are matched. Raises ReproError."""
    run = _CellRun(cell, bench, Earlier(), None)
    with ExitStack() as stack:
        snapshot = snapshot_scenario(cell.scenario, bench, results, stack)
        digest, placement = snapshot_digest(snapshot), place(cell, bench)
        run.facts["inputs_digest"] = inputs_digest(cell, placement.lock, bench.recipes, snapshot)
    run.lock = placement.lock
    model = bench.machine.device_model(cell.hardware)
    run.facts |= {"scenario_digest": digest, "backend": placement.backend, "device_model": model}
    return run.result("error", "")


class _CellRun:
    def __init__(
        self, cell: Cell, bench: Bench, earlier: Earlier, on_running: Callable[[], None] | None
    ) -> None:
        self.cell = cell
        self.bench = bench
        self.earlier = earlier
        self.on_running = on_running
        self.started = datetime.datetime.now(datetime.UTC)
        self.clock = time.monotonic()
        self.lock: Lock | None = None
        self.baseline: Side | None = None
        self.attempts: list[Attempt] = []
        self.stand_ins: set[str] = set()
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}  # Further fields of the result, as they become known.

    def decide(self, draft: Draft, results: Path) -> Result | StoredResult:
        try:
            with ExitStack() as stack:
                snapshot = snapshot_scenario(self.cell.scenario, self.bench, results, stack)
                self.facts["scenario_digest"] = snapshot_digest(snapshot)
                if too_large := draft.add_scenario(self.cell.scenario.id, snapshot):
                    self.notes.append(f"Too large to keep with the result: {', '.join(too_large)}.")
                if idle := self.reason_not_to_run(draft):
                    return self.earlier.find(idle, attempts=0) or idle
                placement = self.place(draft)
                recipes = self.bench.recipes
                self.facts["inputs_digest"] = inputs_digest(self.cell, placement.lock, recipes, snapshot)
                if stored := self.stored_already():
                    return stored
                # Models and sources come before the environment: they fail sooner, and cost less when they
                # do.
                materials = Materials(self.cell, placement.lock, snapshot, self.bench, stack)
                side = Side(self.cell, materials, stack.enter_context(placement.open()))
                if slowdown := self.cell.scenario.document.slowdown:
                    self.baseline = open_baseline(slowdown, side, placement, self.bench, stack)
                    draft.add_lock(self.baseline.materials.lock, BASELINE_LOCK_NAME)
                self.run_attempts(draft, side)
        except (ReproError, OSError) as error:
            reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
            if not self.attempts:
                return self.result("error", reason)
            self.attempts.append(Attempt(verdict="error", reason=reason, seconds=0))
        deciding = self.attempts[deciding_attempt([attempt.verdict for attempt in self.attempts])]
        return self.result(deciding.verdict, deciding.reason)

    def stored_already(self) -> StoredResult | None:
        if not self.earlier.has_run(self.cell):
            return None
        return self.earlier.find(self.result("error", ""), self.cell.attempts_wanted, self.cell)

    def reason_not_to_run(self, draft: Draft) -> Result | None:
        lacking = self.cell.ruled_out or self.bench.machine.why_not_held(self.cell.hardware)
        try:
            self.cell = self.bench.pin_latest(self.cell)
            if lacking and self.cell.target.unreleased:  # It is not worth a build to learn more.
                return self.result("skipped", lacking)
            self.cell = self.bench.with_version(self.cell)
            if (pin := self.cell.target.unreleased) and pin.version:
                self.notes.append(
                    f"In ranges of versions, the commit counts as {pin.name} {pin.version.public}."
                )
            versions = self.cell.target.versions
            if expectation.applicability_needs_lock(self.cell.scenario, versions):
                # A cell that cannot run is not worth pulling an image for.
                lock = (
                    self.bench.locks.get(self.bench.lock_request(self.cell))
                    if lacking
                    else place(self.cell, self.bench).lock
                )
                versions = self.keep(lock, draft).versions
        except SetupError:
            if lacking:
                return self.result("skipped", lacking)
            raise
        if outside := expectation.why_not_applicable(self.cell.scenario, versions):
            return self.result("not-applicable", " ".join([outside, *self.notes[-1:] * bool(pin)]))
        return self.result("skipped", lacking) if lacking else None

    def place(self, draft: Draft) -> Placement:
        model = self.bench.machine.device_model(self.cell.hardware)
        self.facts |= {"backend": choose_backend(self.cell, self.bench), "device_model": model}
        placement = place(self.cell, self.bench)
        self.keep(placement.lock, draft)
        self.bench.progress.note(f"Backend: {placement}" + f"; devices: {model}" * bool(model))
        self.remark(placement.note)
        return placement

    def keep(self, lock: Lock, draft: Draft) -> Lock:
        self.lock = lock
        draft.add_lock(lock)
        return lock

    def remark(self, note: str | None) -> None:
        if note:
            self.bench.progress.warn(note)
            self.notes.append(note)

    def run_attempts(self, draft: Draft, side: Side) -> None:
        materials, runtime = side.materials, side.runtime
        self.facts |= {
            "models": {
                name: ModelFacts(source=item.source, revision=item.revision)
                for name, item in materials.models.items()
            },
            "python": runtime.python_version,
            "image": runtime.image,
            "isolated": runtime.weakness is None,
        }
        self.remark(runtime.weakness)
        if self.on_running and not self.baseline:  # A build beside it would be measured too.
            self.on_running()
        total = self.cell.attempts_wanted
        for number in range(1, total + 1):
            self.attempt("Running the steps" + f", attempt {number} of {total}" * (total > 1), draft, side)
        if (
            total == 1
            and self.cell.confirm_surprise
            and is_surprise(self.attempts[0].verdict, self.expected())
        ):
            self.attempt(f"Running the steps again, as {self.attempts[0].verdict} is a surprise", draft, side)

    def attempt(self, title: str, draft: Draft, side: Side) -> None:
        seconds = []

        def keep(evidence: Evidence) -> None:
            draft.add_attempt(len(self.attempts) + 1, evidence)
            self.stand_ins.update(evidence.stand_ins)
            seconds.append(evidence.seconds)

        with self.bench.progress.task(title):
            if (slowdown := self.cell.scenario.document.slowdown) and self.baseline:
                judgement = compare(slowdown, side, self.baseline, self.bench, keep)
            else:
                with run_attempt(self.cell, side.materials, side.runtime, self.bench) as evidence:
                    judgement = judge(self.cell.scenario, evidence)
                    keep(evidence)
        self.attempts.append(Attempt(**dict(judgement), seconds=round(sum(seconds), 3)))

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

    def result(self, verdict: Verdict, reason: str) -> Result:
        cell, lock = self.cell, self.lock
        expected = None if verdict == "not-applicable" else self.expected()
        return Result(
            scenario=cell.scenario.id,
            variant=cell.variant,
            target=str(cell.target),
            verdict=verdict,
            expected=expected,
            surprise=is_surprise(verdict, expected),
            reason=reason,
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
            notes=self.notes,
            attempts=self.attempts,
            **self.facts,
        )
