"""The pipeline of one cell: scenario, target, lock, environment, attempts, result."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness.environment.cache.store import DamageCheck
from harness.errors import SetupError
from harness.judge.evidence import Evidence
from harness.judge.verdicts import Judgement, Verdict, is_surprise
from harness.redaction import readable
from harness.results.model import BASELINE_LOCK_NAME, Attempt, ModelFacts, Result, StoredResult
from harness.results.reading import folder_as_stored
from harness.results.writing import PendingResult, ResultStore
from harness.run.attempt import ReadyCell, judge_attempt, open_baseline
from harness.run.attendance import Visit
from harness.run.cell import Cell
from harness.run.confinement import blame_confinement
from harness.run.kernels import keeping_kernels
from harness.run.materials import Materials, snapshot_cell
from harness.run.patching import describe_left_out_of_patch
from harness.run.placement import Placement, choose_backend, place
from harness.run.preflight import UnsupportedDeviceError
from harness.run.record import CellRecord
from harness.run.resume import EarlierResults, inputs_digest
from harness.run.services import Services
from harness.run.warm_start import find_warm_start
from harness.scenario import expectation
from harness.scenario.snapshot import (
    describe_left_out,
    private_files,
    public_text,
    secrets_in,
    snapshot_digest,
)

_NEVER_STOPPED = (
    "The debugger did not stop: no Python process printed an exception that is the symptom. "
    "Put breakpoint() into a checkout or a patch, or pass --hold."
)
_REPAIRS = 2  # One repair may bring other damage to light.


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
    known = earlier or EarlierResults()

    def not_run(idle: Result) -> Result | StoredResult:
        return known.find(idle, attempts=0) or idle

    def pipeline(run: _Run, stack: ExitStack) -> Result | StoredResult:
        record = run.record
        # 1. Copy the scenario, so that an edit during the run changes nothing.
        snapshot = run.copy_scenario(store.root, stack)
        try:
            # 2. Pin the target, and stop if the cell does not apply or cannot run here.
            if why_not := run.pin_target():
                return not_run(record.result(*why_not))
            # 3. Find the backend and the lock, and check the runner. With that, `--resume` knows the cell.
            placement = run.find_lock(snapshot)
        except UnsupportedDeviceError as error:
            return not_run(record.result("skipped", str(error)))
        if stored := known.find(record.result("error", ""), record.cell.attempts_wanted, record.cell):
            return stored
        for _ in range(1 + _REPAIRS):
            try:
                with ExitStack() as opened, services.cache.watching() as find_damage:
                    # 4. Fetch the models, and build the environment or take it from the cache.
                    ready, baseline = run.open_environment(placement, snapshot, opened, find_damage)
                    if on_running and not baseline:  # A build beside it would be measured too.
                        on_running()
                    # 5. Run the steps in a sandbox and judge the evidence, once for each attempt.
                    while record.attempts_due():
                        if record.attempts:
                            so_far = run.pending.finish(record.result_so_far())
                            if on_stored:
                                on_stored(so_far)
                        record.attempts.append(run.attempt(ready, baseline, find_damage))
                return record.result_so_far()
            except _DamagedCacheError as error:
                damage = str(error)
                record.warn(f"The cache was damaged: {damage}. The cell runs again after its repair.")
        raise SetupError(
            f"The cache is damaged again after each repair: {damage}. "
            "See that its disk is not full, and that no step writes to the environment."
        )

    # 6. Store the result, whatever happened.
    return _stored(cell, services, store, pipeline)


def store_error(cell: Cell, services: Services, store: ResultStore, reason: str) -> StoredResult:
    """Store the result of a cell whose process died before it could do so."""

    def give_up(run: _Run, stack: ExitStack) -> Result:
        run.copy_scenario(store.root, stack)
        return run.record.result("error", reason)

    return _stored(cell, services, store, give_up)


def intended_result(cell: Cell, services: Services, results: Path) -> Result:
    """All that is known of a cell before it runs, by which stored results are matched. Raises ReproError."""
    record = CellRecord(cell, services.progress, device_model=services.machine.device_model(cell.hardware))
    with ExitStack() as stack:
        snapshot = snapshot_cell(cell, services, results, stack)
        record.scenario_digest, placement = snapshot_digest(snapshot), place(cell, services)
        record.inputs_digest = inputs_digest(cell, placement.lock, services.recipes, snapshot)
    record.lock, record.backend = placement.lock, placement.backend
    return record.result("error", "")


class _DamagedCacheError(SetupError):
    """What the cell ran on was damaged, and will be whole when it is next opened."""


@dataclass(frozen=True)
class _Run:
    """The pipeline's stages. Each adds what it learns to the record, and its files to the pending result."""

    record: CellRecord
    pending: PendingResult
    services: Services

    def copy_scenario(self, results: Path, stack: ExitStack) -> Path:
        record, pending = self.record, self.pending
        snapshot = snapshot_cell(record.cell, self.services, results, stack)
        record.scenario_digest = snapshot_digest(snapshot)
        if private := private_files(snapshot):
            pending.redactor = pending.redactor.knowing(secrets_in(private, public_text(snapshot)))
            record.warn(describe_left_out(private, snapshot))
        pending.redactor = pending.redactor.knowing(record.cell.changes.secrets)
        if patch := record.cell.changes.patch:
            pending.add_patch(patch.diff.data)
            record.notes += [describe_left_out_of_patch(patch.left_out)] * bool(patch.left_out)
        if too_large := pending.add_scenario(readable(record.cell.scenario.id), snapshot, private):
            record.notes.append(f"Too large to keep with the result: {', '.join(too_large)}.")
        return snapshot

    def pin_target(self) -> tuple[Verdict, str] | None:
        """Give the verdict and reason of a cell that is not to run."""
        record, services = self.record, self.services
        lacking = record.cell.ruled_out or services.machine.why_not_held(record.cell.hardware)
        try:
            record.cell = services.pin_latest(record.cell)
            if lacking and record.cell.target.unreleased:  # It is not worth a build to learn more.
                return "skipped", lacking
            record.cell = cell = services.with_version(record.cell)
            record.commit = services.describe_commit(cell)
            if (pin := cell.target.unreleased) and pin.version:
                record.notes.append(
                    f"In ranges of versions, the commit counts as {pin.name} {pin.version.public}."
                )
            versions = cell.target.versions
            if expectation.applicability_needs_lock(cell.scenario, versions):
                # A cell that cannot run is not worth pulling an image for.
                lock = (
                    services.locks.get(services.lock_request(cell)) if lacking else place(cell, services).lock
                )
                record.lock, versions = lock, lock.versions
                self.pending.add_lock(lock)
        except SetupError:
            if lacking:
                return "skipped", lacking
            raise
        if outside := expectation.why_not_applicable(cell.scenario, versions):
            return "not-applicable", " ".join([outside, *record.notes[-1:] * bool(pin)])
        return ("skipped", lacking) if lacking else None

    def find_lock(self, snapshot: Path) -> Placement:
        record, services, cell = self.record, self.services, self.record.cell
        model = services.machine.device_model(cell.hardware)
        record.backend, record.device_model = choose_backend(cell, services), model
        placement = place(cell, services)
        record.lock = placement.lock
        self.pending.add_lock(placement.lock)
        services.progress.note(f"Backend: {placement}" + f"; devices: {model}" * bool(model))
        record.warn(placement.note)
        record.inputs_digest = inputs_digest(cell, placement.lock, services.recipes, snapshot)
        return placement

    def open_environment(
        self, placement: Placement, snapshot: Path, stack: ExitStack, find_damage: DamageCheck
    ) -> tuple[ReadyCell, ReadyCell | None]:
        """Give the cell, and a slowdown's baseline."""
        record, cell, baseline = self.record, self.record.cell, None
        try:
            # Models and sources come first: they fail sooner, and cost less when they do.
            materials = Materials(
                cell, placement.lock, snapshot, self.services, stack, [self.pending.home.parent]
            )
            ready = ReadyCell(cell, materials, runtime := stack.enter_context(placement.open()))
            if cell.attendance:
                symptom = cell.scenario.document.symptom
                ready = replace(ready, visit=Visit(cell.attendance, symptom, self.services.clock.check))
            if slowdown := cell.scenario.document.slowdown:
                baseline = open_baseline(slowdown, ready, placement, self.services, stack)
                self.pending.add_lock(baseline.materials.lock, BASELINE_LOCK_NAME)
            for name, model in materials.models.items():
                record.models[name] = ModelFacts(source=model.source, revision=model.revision)
                for note in model.notes:
                    record.warn(note)
            record.python, record.image = runtime.python_version, runtime.image
            record.isolated = runtime.isolation_warning is None
            record.warn(runtime.isolation_warning)
        except Exception as error:
            if damage := find_damage():
                raise _DamagedCacheError(damage) from error
            raise
        return ready, baseline

    def attempt(self, ready: ReadyCell, baseline: ReadyCell | None, find_damage: DamageCheck) -> Attempt:
        """An attempt on a damaged cache does not count."""
        record, seconds, plans = self.record, [], []
        number, total = len(record.attempts) + 1, record.cell.attempts_wanted

        def keep(evidence: Evidence) -> None:
            self.pending.add_attempt(number, evidence)
            record.has_evidence = True
            record.debugged |= bool(ready.visit and ready.visit.has_stopped)
            record.stand_ins.update(evidence.stand_ins)
            seconds.append(evidence.seconds)
            plans.append(evidence.plan)
            for doubt in evidence.plan.doubts:
                record.warn(doubt)

        title = "Running the steps" + f", attempt {number} of {total}" * (total > 1)
        if record.needs_confirming():
            title = f"Running the steps again, as {record.attempts[0].verdict} is a surprise"
        warm = find_warm_start(record, self.services)
        with self.services.progress.task(title):
            judgement = self._with_kept_kernels(replace(ready, warm_start=warm), baseline, keep)
        if (
            ready.visit
            and ready.visit.attendance.debug
            and judgement.verdict != "passed"
            and not record.debugged
        ):
            record.warn(_NEVER_STOPPED)
        if warm:
            record.notes += [f"Attempt 1 started with ~/{name} from an earlier pass." for name in warm.files]
            warm.settle(has_passed=judgement.verdict == "passed")
        is_in_doubt = judgement.verdict != "passed" or is_surprise(judgement.verdict, record.expected())
        if is_in_doubt and (damage := find_damage()):
            raise _DamagedCacheError(damage)
        if judgement.verdict == "passed":
            judgement = judgement.model_copy(update={"reason": plans[-1].qualify(judgement.reason)})
        if record.cell.confined:
            symptom = record.cell.scenario.document.symptom
            judgement = blame_confinement(judgement, symptom, ready.materials.folders)
        failure = judgement.reason + (judgement.sighting.text if judgement.sighting else "")
        doubts = (model.doubt(failure) for model in ready.materials.models.values())
        if judgement.verdict in ("other-failure", "error") and (doubt := next(filter(None, doubts), None)):
            judgement = judgement.model_copy(
                update={"verdict": "error", "reason": f"{doubt} {judgement.reason}"}
            )
        return Attempt(**dict(judgement), seconds=round(sum(seconds), 3))

    def _with_kept_kernels(
        self, ready: ReadyCell, baseline: ReadyCell | None, keep: Callable[[Evidence], None]
    ) -> Judgement:
        record = self.record
        with keeping_kernels(record, ready.runtime, self.services) as keeping:
            judgement = judge_attempt(
                replace(ready, runtime=keeping or ready.runtime), baseline, self.services, keep
            )
            if keeping:
                verdict, expected = judgement.verdict, record.expected()
                if keeping.kernels.was_warm and not record.attempts:
                    record.notes.append("It started with kernels that earlier cells had compiled.")
                # A pass is no reason to doubt them. A failure that nobody foresaw is.
                is_foreseen = verdict == expected or (verdict == "reproduced" and expected is None)
                keeping.kernels.settle(
                    has_passed=verdict == "passed", is_suspect=verdict != "passed" and not is_foreseen
                )
        return judgement


def _stored(
    cell: Cell,
    services: Services,
    store: ResultStore,
    stages: Callable[[_Run, ExitStack], Result | StoredResult],
) -> StoredResult:
    record, pending = CellRecord(cell, services.progress), None
    try:
        record.scenario_folder = folder_as_stored(cell.scenario.folder, store.root)
        with store.draft() as pending:
            try:
                with ExitStack() as stack:
                    outcome = stages(_Run(record, pending, services), stack)
            except (Exception, SystemExit) as error:
                outcome = record.result_after(error)
            return (
                replace(outcome, reused=True)
                if isinstance(outcome, StoredResult)
                else pending.finish(outcome)
            )
    except Exception as error:
        reason = f"The result cannot be stored. {record.explain(error)}"
        if pending and pending.stored:
            services.progress.warn(f"{record.cell}: {reason} Its earlier attempts are kept.")
            # What was lost may have overturned the verdict that is kept.
            if record.result_so_far().verdict == pending.stored.result.verdict:
                return pending.stored
        return StoredResult(record.result("error", reason), None)
