"""Which cells are due tonight, and why."""

import datetime
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from harness import emulator
from harness.errors import ReproError
from harness.night.history import History, has_verdict, is_steady
from harness.night.record import Due, Role
from harness.night.targets import Targets, cannot_apply
from harness.redaction import readable
from harness.results.model import Result, StoredResult
from harness.run.cell import Cell
from harness.run.materials import snapshot_cell
from harness.run.resume import identity, inputs_digest
from harness.run.services import Services
from harness.scenario.snapshot import snapshot_digest
from harness.scenario.versions import Target


@dataclass(eq=False)
class Task:
    """A cell of the matrix, and what the night knows of it."""

    cell: Cell
    role: Role
    since: datetime.datetime
    """Results from this time on are news."""
    due: Due | None = None
    last_run: datetime.datetime | None = None
    overran: bool = False
    """Whether it has used up most of an earlier night, with no result."""
    is_skipped: bool = False
    was_surprise: bool = False
    """Whether its last result was one."""
    is_backfill: bool = False
    """Whether it only fills the matrix, with a release that is older than the first `latest`."""
    result: StoredResult | None = None
    """Tonight's, or that of a night which was stopped before it could tell."""

    @property
    def moves(self) -> bool:
        return self.role in ("latest", "tip")

    @property
    def names(self) -> dict[str, Any]:
        """As the night's record has them."""
        cell = self.cell
        return {
            "scenario": readable(cell.scenario.id),
            "variant": cell.variant,
            "target": str(cell.target),
            "role": self.role,
        }


@dataclass
class Plan:
    tasks: list[Task] = field(default_factory=list)
    skipped: list[Task] = field(default_factory=list)
    """One for each scenario that cannot run here."""
    notes: list[str] = field(default_factory=list)


def line_of(task: Task, history: History) -> list[StoredResult]:
    """The results that count as this cell's, as `latest` or the tip moves on. The closest is last."""
    if not task.moves:
        return history.same(task.cell)
    line = history.leading_to(task.cell)
    return [stored for stored in line if stored.result.as_of or not task.cell.as_of]


@dataclass(frozen=True)
class Planner:
    services: Services
    history: History
    targets: Targets
    results: Path
    started: datetime.datetime
    budget: float
    recheck_after: datetime.timedelta

    def plan(self, blanks: Sequence[Cell]) -> Plan:
        plan = Plan()
        for blank in blanks:
            if blank.ruled_out or self.services.machine.why_not_held(blank.hardware):
                reported = replace(blank, target=blank.scenario.document.versions.targets[0])
                plan.skipped.append(Task(reported, "listed", self.started, is_skipped=True))
            else:
                plan.tasks += self._row(blank)
        plan.notes += self.targets.notes
        return plan

    def _row(self, blank: Cell) -> list[Task]:
        since = self.history.untold_since(blank) or self.started
        tasks = [Task(cell, role, since) for role, cell in self.targets.row(blank)]
        overran = {
            entry.target
            for record in self.history.records
            for entry in record.left_out
            if (entry.scenario, entry.why) == (blank.scenario.id, "cut") and entry.seconds > self.budget / 2
        }
        followed = {stored.result.target for stored in self.history.of_latest(blank)}
        # A release that was once `latest` has its place in the matrix already.
        tasks = [
            task
            for task in tasks
            if task.role not in ("boundary", "between")
            or str(task.cell.target) not in followed
            or self.history.same(task.cell)
        ]
        tasks += [Task(cell, "between", since) for cell in self._withdrawn(blank, tasks)]
        watched = [Target.parse(target) for target in followed if "@" not in target]
        with ExitStack() as stack:
            inputs = _Inputs(blank, self.services, self.results, stack)
            for task in tasks:
                self._settle(task, inputs, tasks[0])
                task.overran = str(task.cell.target) in overran
                task.is_backfill = task.role == "between" and not self._follows_any(task.cell, watched)
        return tasks

    def _withdrawn(self, blank: Cell, tasks: Sequence[Task]) -> list[Cell]:
        """Surprises that `applies` has since ruled out. Only a further result takes them off the site."""
        planned = {str(task.cell.target) for task in tasks if task.cell.as_of == blank.as_of}
        last = {
            item.result.target: item.result
            for item in self.history.of(blank)
            if item.result.as_of == blank.as_of
        }
        targets = (
            text
            for text, result in last.items()
            if result.surprise and text not in planned and "@" not in text
        )
        return list(filter(cannot_apply, (replace(blank, target=Target.parse(text)) for text in targets)))

    def _follows_any(self, cell: Cell, others: Sequence[Target]) -> bool:
        own = cell.target.versions
        names = self.history.moving(cell.target, cell)
        return any(other.versions.get(name, own[name]) < own[name] for other in others for name in names)

    def _settle(self, task: Task, inputs: "_Inputs", latest: Task) -> None:
        line, same = line_of(task, self.history), self.history.same(task.cell)
        task.last_run = max((stored.result.started for stored in line), default=None)
        if same and same[-1].result.started >= task.since:
            task.result = same[-1]
        if task.moves:
            task.due = self._moving_due(task, line, inputs)
        elif not same:
            task.due = "new-release" if self._came_out_since(task, latest) else "never-run"
        else:
            task.due, task.was_surprise = (
                self._flaw(task.cell, same[-1].result, inputs),
                same[-1].result.surprise,
            )
            is_old = self.started - same[-1].result.started >= self.recheck_after
            if not task.due and not task.result and is_old and has_verdict(same[-1].result):
                task.due = "old"

    def _moving_due(self, task: Task, line: Sequence[StoredResult], inputs: "_Inputs") -> Due | None:
        cell = task.cell
        if task.result:
            return self._flaw(cell, task.result.result, inputs)
        seen = [item.result for item in line if item.result.target == str(cell.target)]
        seen = [result for result in seen if result.verdict != "error"]
        if not seen and task.role == "latest":
            return "new-release" if cell.target.pins else "never-run"
        if seen and seen[-1].verdict == "not-applicable" and cannot_apply(cell):
            return None
        return "unconfirmed" if seen and seen[-1].unfinished else "nightly"

    def _came_out_since(self, task: Task, latest: Task) -> bool:
        """Whether `latest` has stepped over it since the last night."""
        if task.role == "listed" or latest.due != "new-release":
            return False
        earlier = [item for item in line_of(latest, self.history) if has_verdict(item.result)]
        return bool(earlier) and earlier[-1] in self.history.leading_to(task.cell)

    def _flaw(self, cell: Cell, result: Result, inputs: "_Inputs") -> Due | None:
        """Why a stored result does not do, if it does not."""
        if result.verdict == "error":
            return "error"
        if inputs.differ(cell, result):
            return "changed"
        if not has_verdict(result) or result.unfinished:
            return "unconfirmed" if result.unfinished else None
        if result.flaky:
            return None if is_steady(result, cell) else "unconfirmed"
        # A bisection stores each of its runs as a result of its own.
        alike = (item.result for item in self.history.same(cell) if identity(item.result) == identity(result))
        attempts = sum(len(other.attempts) for other in alike if other.verdict == result.verdict)
        return "unconfirmed" if attempts < max(cell.attempts_wanted, 1 + result.surprise) else None


class _Inputs:
    """Compares as `--resume` does, but pulls no image and looks at a scenario's files only once."""

    def __init__(self, blank: Cell, services: Services, results: Path, stack: ExitStack) -> None:
        self._services = services
        self._take_snapshot = partial(snapshot_cell, blank, services, results, stack)

    @cached_property
    def _snapshot(self) -> tuple[Path, str]:
        return (snapshot := self._take_snapshot()), snapshot_digest(snapshot)

    def differ(self, cell: Cell, result: Result) -> bool:
        try:
            return self._differ(cell, result)
        except (ReproError, OSError):  # The cell will tell what is wrong.
            return True

    def _differ(self, cell: Cell, result: Result) -> bool:
        snapshot, digest = self._snapshot
        if result.scenario_digest != digest:
            return True
        if not has_verdict(result):
            return False
        if result.confined != cell.confined or (result.emulated and result.emulator != _emulator_digest()):
            return True
        if result.image and result.image.name == result.image.base:  # An official one, which has no lock.
            return False
        lock = self._services.lock(cell)
        inputs = inputs_digest(cell, lock, self._services.recipes, snapshot)
        return (result.lock and result.lock.digest, result.inputs_digest) != (lock.digest, inputs)


_emulator_digest = cache(emulator.digest)
