"""Run one cell, from deciding whether it applies to storing its result."""

import datetime
import functools
import itertools
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

import harness
from harness import emulator
from harness.environment import Lock
from harness.errors import ReproError, SetupError, explain_os_error
from harness.files import owned_folder
from harness.hardware import MachineFacts, why_not_held
from harness.judge import Verdict, deciding_attempt, is_surprise, judge
from harness.results import Attempt, LockFacts, ModelFacts, Result, ResultStore, StoredResult
from harness.results.writing import Draft
from harness.run.attempt import Materials, run_attempt
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.scenario import expectation
from harness.scenario.snapshot import snapshot_digest, take_snapshot


def run_cell(cell: Cell, bench: Bench, store: ResultStore) -> StoredResult:
    """Run a cell and store its result. A failure on our side is the verdict `error`, never an exception."""
    run = _CellRun(cell, bench, store)
    try:
        with store.draft() as draft:
            return draft.finish(run.result(*run.decide(draft)))
    except OSError as error:
        return StoredResult(
            run.result("error", f"The result cannot be stored. {explain_os_error(error)}"), None
        )


class _CellRun:
    def __init__(self, cell: Cell, bench: Bench, store: ResultStore) -> None:
        self.cell = cell
        self.bench = bench
        self.store = store
        self.started = datetime.datetime.now(datetime.UTC)
        self.clock = time.monotonic()
        self.lock: Lock | None = None
        self.attempts: list[Attempt] = []
        self.stand_ins: set[str] = set()
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}  # Further fields of the result, as they become known.

    def decide(self, draft: Draft) -> tuple[Verdict, str]:
        try:
            with ExitStack() as stack:
                snapshot = self.snapshot(draft, stack)
                if idle := self.reason_not_to_run(draft):
                    return idle
                self.run_attempts(draft, self.gather(draft, snapshot, stack), stack)
        except (ReproError, OSError) as error:
            reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
            if not self.attempts:
                return "error", reason
            self.attempts.append(Attempt(verdict="error", reason=reason, seconds=0))
        deciding = self.attempts[deciding_attempt([attempt.verdict for attempt in self.attempts])]
        return deciding.verdict, deciding.reason

    def snapshot(self, draft: Draft, stack: ExitStack) -> Path:
        snapshot = stack.enter_context(owned_folder(self.bench.scratch, "scenario-")) / "copy"
        ours = [self.bench.cache.root, self.store.root.resolve(), draft.home.resolve()]
        take_snapshot(self.cell.scenario, snapshot, left_out=ours)
        self.facts["scenario_digest"] = snapshot_digest(snapshot)
        if too_large := draft.add_scenario(self.cell.scenario.id, snapshot):
            self.notes.append(f"Too large to keep with the result: {', '.join(too_large)}.")
        return snapshot

    def reason_not_to_run(self, draft: Draft) -> tuple[Verdict, str] | None:
        lacking = self.cell.ruled_out or why_not_held(self.cell.hardware)
        try:
            self.cell = self.bench.pin_latest(self.cell)
            versions = self.cell.target.versions
            if expectation.applicability_needs_lock(self.cell.scenario, versions):
                versions = self.locked(draft).versions
        except SetupError:
            if lacking:
                return "skipped", lacking
            raise
        if outside := expectation.why_not_applicable(self.cell.scenario, versions):
            return "not-applicable", outside
        return ("skipped", lacking) if lacking else None

    def locked(self, draft: Draft) -> Lock:
        if self.lock is None:
            self.lock = self.bench.locks.get(self.bench.lock_request(self.cell))
            draft.add_lock(self.lock)
        return self.lock

    def gather(self, draft: Draft, snapshot: Path, stack: ExitStack) -> Materials:
        """Fetch all but the environment: these fail sooner, and cost less when they do."""
        cell, lock = self.cell, self.locked(draft)

        @functools.cache
        def source(name: str) -> Path:
            package = next((item for item in lock.packages if item.name == canonicalize_name(name)), None)
            if package is None:
                raise SetupError(
                    f"source({name!r}): that package is not installed. Name one of the target's."
                )
            return stack.enter_context(
                self.bench.sources.open(package.name, package.version, package.hashes)
            ).tree

        models = {
            name: stack.enter_context(self.bench.models.open(model, cell.scenario.folder))
            for name, model in cell.scenario.variants[cell.variant].all_models.items()
        }
        self.facts["models"] = {
            name: ModelFacts(source=item.source, revision=item.revision) for name, item in models.items()
        }
        materials = Materials(lock, snapshot, models, source)
        materials.plan(cell, itertools.count(8000))  # Fetches the sources that the steps name.
        return materials

    def run_attempts(self, draft: Draft, materials: Materials, stack: ExitStack) -> None:
        cell, progress = self.cell, self.bench.progress
        self.facts["backend"] = self.bench.backend.name
        runtime = stack.enter_context(self.bench.backend.open(materials.lock))
        self.facts |= {"python": runtime.python_version, "isolated": runtime.weakness is None}
        if runtime.weakness:
            progress.warn(runtime.weakness)
            self.notes.append(runtime.weakness)
        total = cell.attempts or cell.scenario.document.attempts
        for number in range(1, total + 1):
            with (
                progress.task("Running the steps" + f", attempt {number} of {total}" * (total > 1)),
                run_attempt(cell, materials, runtime, self.bench) as evidence,
            ):
                judgement = judge(cell.scenario, evidence)
                draft.add_attempt(number, evidence)
            self.attempts.append(Attempt(**dict(judgement), seconds=round(evidence.seconds, 3)))
            self.stand_ins.update(evidence.stand_ins)

    def expected(self) -> Verdict | None:
        cell = self.cell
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
            lock=LockFacts(digest=lock.digest, python=lock.python, as_of=lock.as_of) if lock else None,
            emulator=emulator.digest() if cell.hardware.emulated else None,
            stand_ins=sorted(self.stand_ins),
            notes=self.notes,
            attempts=self.attempts,
            **self.facts,
        )
