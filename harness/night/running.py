"""Spend the budget: on cells by their priority, and on bisecting what they find."""

import datetime
import platform
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.files import write_whole
from harness.night.budget import Budget, OutOfTime, at_most
from harness.night.culprits import Culprits, Inquiry, Trail
from harness.night.findings import gather_findings, path_of
from harness.night.history import History
from harness.night.news import Observation, Row
from harness.night.order import Estimates, by_priority, choose, rank
from harness.night.plan import Planner, Task
from harness.night.record import Entry, LeftOut, NightRecord, record_path
from harness.night.targets import Targets, repositories
from harness.redaction import readable
from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.latest import engines_of
from harness.run.schedule import environment_of, run_cells
from harness.run.selection import Selection, blank_cells, take_shard
from harness.run.services import Services
from harness.scenario.format import Scenario
from harness.scenario.versions import Target

_FAILED_BUILDS = 3  # A tip that gives this many cells the same error is not built again for each other one.


@dataclass(frozen=True)
class Options:
    budget: float
    selection: Selection
    results: Path
    history: Sequence[Path] = ()
    repositories: Sequence[str] = ()
    workers: int = 1
    most_cells: int | None = None
    recheck_after: datetime.timedelta = datetime.timedelta(days=7)
    tip: bool = True
    fill: bool = True
    bisect: bool = True

    @property
    def runner(self) -> str:
        """The same on each night, which the name of a hosted machine is not."""
        selection, (number, total) = self.selection, self.selection.shard
        words = (
            selection.hardware,
            selection.variant,
            selection.backend,
            f"part {number}/{total}" * (total > 1),
        )
        return ", ".join(dict.fromkeys(filter(None, words))) or "default"


class Night:
    def __init__(self, scenarios: Sequence[Scenario], options: Options, services: Services) -> None:
        """Make the plan, and refuse bad input. Nothing is installed, and no result is stored."""
        self._options, self._services = options, services
        self._budget, self._started = Budget(options.budget), datetime.datetime.now(datetime.UTC)
        self.store = ResultStore(options.results.absolute(), services.redactor)
        every = blank_cells(scenarios, options.selection, services)
        # With --hardware, a scenario that has no such variant is another runner's.
        ours = [blank for blank in every if not blank.ruled_out] or every
        blanks = _own_part(ours, options, services)
        origins = repositories(options.repositories, scenarios, services)
        self._history = history = History(self.store.root, options.history, services)
        targets = Targets(services, origins, tip=options.tip, fill=options.fill)
        self._plan = Planner(
            services, history, targets, self.store.root, self._started, options.budget, options.recheck_after
        ).plan(blanks)
        if others := len(scenarios) - len(ours):
            self._plan.notes.append(f"Scenarios with no such variant or hardware are not planned: {others}.")
        self._culprits = Culprits(
            history, services, self.store, origins if options.tip else {}, options.selection
        )
        by_scenario = defaultdict(list)
        for task in (*self._plan.tasks, *self._plan.skipped):
            by_scenario[task.cell.scenario.id].append(task)
        self._rows = {name: Row(tasks, history) for name, tasks in by_scenario.items()}
        self._seen: dict[str, list[tuple[Observation, Trail]]] = {}
        """By scenario, until it has another result."""
        self._estimates = Estimates(history, self._plan.tasks)
        self._waiting = by_priority(task for task in self._plan.tasks if task.due)
        self._begun: dict[Task, float] = {}
        """With the part of the budget that was spent by then."""
        self._ran: list[Task] = []
        self._errors: Counter[tuple[Target, str]] = Counter()
        self._path: Path | None = None
        self._is_finished = False

    def plan(self) -> NightRecord:
        """What `run` would do if the estimates held."""
        return self._record("planned", self._next_cells(self._options.budget))

    @property
    def required_cells(self) -> list[Cell]:
        """The listed targets and `latest`, whether or not they are due."""
        return [task.cell for task in self._plan.tasks if task.role in ("latest", "listed")]

    @property
    def record(self) -> NightRecord:
        return self._record("finished" if self._is_finished else "unfinished", self._ran)

    def run(self) -> None:
        """However it ends, `record` is stored, and tells how far it came."""
        self.store.check()
        self._save()
        try:
            self._store_skipped()
            with suppress(OutOfTime):
                self._spend()
            self._is_finished = True
        finally:
            self._gather_stopped()
            self._save()

    def _spend(self) -> None:
        has_had_share = False
        while self._budget.left:
            cells = self._next_cells(self._budget.left)
            is_urgent = bool(cells) and rank(cells[0]) == 0 and not self._is_half_spent
            if self._inquiries() and not (cells and (is_urgent or has_had_share)):
                # Cells that still wait get half of the time. What they leave comes back to the searches.
                self._bisect(self._budget.left / (2 if cells else 1))
                has_had_share = bool(self._inquiries())
            elif cells:
                self._run(cells, yields_to_searches=not has_had_share)
            else:
                break
            self._save()

    @property
    def _is_half_spent(self) -> bool:
        return self._budget.left < self._budget.seconds / 2

    # Cells

    def _next_cells(self, seconds: float) -> list[Task]:
        most = (self._options.most_cells or sys.maxsize) - len(self._begun)
        waiting = [
            task for task in self._waiting if task not in self._begun and not self._is_unbuildable(task)
        ]
        chosen = choose(waiting, self._estimates, seconds, self._options.workers, most)
        # Only a run can correct an estimate, so one that is too high must not keep a cell out for ever.
        doubtful = (task for task in waiting if self._estimates.is_a_guess(task) or not self._begun)
        return chosen or list(doubtful)[: min(1, most)]

    def _is_unbuildable(self, task: Task) -> bool:
        errors = list(self._errors.items()) if task.role == "tip" else []
        return any(target == task.cell.target and count >= _FAILED_BUILDS for (target, _), count in errors)

    def _run(self, tasks: Sequence[Task], *, yields_to_searches: bool) -> None:
        environments, lock, has_inquiry = set(), threading.Lock(), threading.Event()

        def may_start(index: int) -> bool:
            task = tasks[index]
            with lock:
                if index and (self._is_unbuildable(task) or not self._has_room_for(task, tasks)):
                    return False
                # An environment's cells are finished first, so that a search does not push it from the cache.
                goes_on = rank(task) == 0 or environment_of(task.cell) in environments
                if index and has_inquiry.is_set() and (self._is_half_spent or not goes_on):
                    return False
                environments.add(environment_of(task.cell))
                self._begun[task] = self._budget.spent
                return True

        def look_for_inquiries() -> None:
            if yields_to_searches and self._inquiries():
                has_inquiry.set()

        look_for_inquiries()
        cells = [self._to_run(task) for task in tasks]
        finishing = run_cells(
            cells, self._services, self.store, workers=self._options.workers, may_start=may_start
        )
        with closing(finishing), at_most(self._budget.left):
            for index, stored in finishing:
                self._take(tasks[index], stored)
                if stored.result.attempts:  # A runner that is killed must still have told what it found.
                    self._save()
                look_for_inquiries()

    def _has_room_for(self, task: Task, tasks: Sequence[Task]) -> bool:
        """A cell that was moved up to share an environment must not take the time of a more urgent one."""
        urgent = (other for other in tasks if rank(other) < rank(task) and other not in self._begun)
        return (
            self._estimates(task) + sum(map(self._estimates, urgent)) / self._options.workers
            <= self._budget.left
        )

    def _to_run(self, task: Task) -> Cell:
        """A change is confirmed by a second attempt, and so is any failure of a first tip."""
        before = self._rows[task.cell.scenario.id].standing(task, task.since)
        if before is None:
            return replace(task.cell, last_verdict="passed" if task.role == "tip" else None)
        return replace(task.cell, last_verdict=before.result.verdict)

    def _take(self, task: Task, stored: StoredResult) -> None:
        result = stored.result
        task.result = stored
        self._history.add(task.cell, stored)
        self._seen.pop(task.cell.scenario.id, None)
        self._estimates.update(task)
        self._ran.append(task)
        if task.role == "tip" and result.verdict == "error" and not result.attempts:
            self._errors[task.cell.target, result.reason.partition("\n")[0]] += 1
        self._services.progress.note(f"{task.cell}: {result.verdict}. {result.reason}")

    def _store_skipped(self) -> None:
        """The matrix shows them."""
        tasks = self._plan.skipped
        for index, stored in run_cells([task.cell for task in tasks], self._services, self.store):
            tasks[index].result = stored

    def _gather_stopped(self) -> None:
        """A cell may have stored its result in the moment in which it was stopped."""
        for task in [task for task in self._begun if task not in self._ran]:
            self._history.catch_up(task.cell, self._started)
            began = self._started + datetime.timedelta(seconds=self._begun[task] - 1)
            if found := [
                stored for stored in self._history.same(task.cell) if stored.result.started >= began
            ]:
                self._take(task, found[-1])

    # Searches

    def _observations(self) -> list[tuple[Observation, Trail]]:
        for name, row in self._rows.items():
            if name not in self._seen:
                self._seen[name] = [(item, self._trail(item, row)) for item in row.observations()]
        return [pair for name in self._rows for pair in self._seen[name]]

    def _trail(self, observation: Observation, row: Row) -> Trail:
        if observation.is_unverified:  # The filled row shows its boundary, and needs no search.
            return Trail()
        if observation.kind == "new-failure":
            return self._culprits.first_failure(observation)
        if observation.kind != "regression" or not observation.is_confirmed:
            return Trail()
        return self._culprits.trail(observation, row.release)

    def _inquiries(self) -> list[tuple[Cell, Inquiry]]:
        """Every regression gets its release before any gets its commit, and the newest release goes first."""
        pairs = sorted(
            self._observations() if self._options.bisect else [],
            key=lambda pair: (len(pair[1].found), pair[0].task.role != "latest", not pair[0].task.moves),
        )
        return [(item.task.cell, trail.next) for item, trail in pairs if trail.next]

    def _bisect(self, seconds: float) -> None:
        with suppress(OutOfTime), at_most(seconds):
            while inquiries := self._inquiries():
                cell, inquiry = inquiries[0]
                try:
                    self._culprits.bisect(cell, inquiry)
                finally:
                    self._seen.pop(cell.scenario.id, None)

    # The record

    def _save(self) -> None:
        record = self.record
        self._path = self._path or record_path(record, self.store.root)
        try:
            write_whole(self._path, record.model_dump_json(indent=1) + "\n")
        except OSError as error:  # The results and the printed summary stand without it.
            self._services.progress.warn(f"The night's summary cannot be stored: {error}")

    def _record(
        self, status: Literal["planned", "unfinished", "finished"], done: Sequence[Task]
    ) -> NightRecord:
        plan, taken = self._plan, set(done)
        findings = gather_findings(self._observations(), self._told, bisects=self._options.bisect)
        return NightRecord(
            runner=self._options.runner,
            host=readable(platform.node()),
            started=self._started,
            status=status,
            budget=self._budget.seconds,
            seconds=round(self._budget.spent, 1),
            variants={readable(task.cell.scenario.id): task.cell.variant for task in plan.tasks},
            cells=[self._entry(task, None) for task in done],
            left_out=[
                self._entry(task, self._why_left_out(task, len(done), status))
                for task in self._waiting
                if task not in taken
            ],
            skipped=[self._skipped(task) for task in plan.skipped],
            up_to_date=len(plan.tasks) - len(self._waiting),
            news=findings.news,
            lasting=findings.lasting,
            unverified=findings.unverified,
            notes=[self._told(note) for note in plan.notes],
        )

    def _why_left_out(self, task: Task, done: int, status: str) -> LeftOut:
        if status == "unfinished":
            return "interrupted"
        if task in self._begun:
            return "cut"
        if self._is_unbuildable(task):
            return "unbuildable"
        if done >= (self._options.most_cells or sys.maxsize):
            return "max-cells"
        return "overran" if task.overran else "budget"

    def _entry(self, task: Task, why: LeftOut | None) -> Entry:
        entry = Entry(**task.names, due=task.due, why=why, seconds=round(self._estimates(task), 1))
        if why == "cut":
            return entry.model_copy(update={"seconds": round(self._budget.spent - self._begun[task], 1)})
        if why or task not in self._begun or not task.result:
            return entry
        result = task.result.result
        facts = {"verdict": result.verdict, "reason": result.reason, "seconds": result.seconds}
        return entry.model_copy(update={**facts, "path": path_of(task.result)})

    def _skipped(self, task: Task) -> Entry:
        reason = task.cell.ruled_out or self._services.machine.why_not_held(task.cell.hardware)
        return Entry(**task.names, verdict="skipped", reason=self._told(reason or ""))

    def _told(self, text: str) -> str:
        return readable(self._services.redactor.text(text))


def _own_part(blanks: Sequence[Cell], options: Options, services: Services) -> list[Cell]:
    """A shard takes whole scenarios, so that one runner sees all of a row. Engines are kept together."""
    engines = (replace(blank, target=Target(tuple(engines_of(blank.scenario, services)))) for blank in blanks)
    return [replace(cell, target=Target()) for cell in take_shard(list(engines), *options.selection.shard)]
