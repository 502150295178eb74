"""What is news about a cell, and what is still wrong with it."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.judge.verdicts import Verdict
from harness.night.history import History, has_verdict, is_steady
from harness.night.plan import Task, line_of
from harness.night.record import Kind
from harness.night.targets import cannot_apply
from harness.results.model import StoredResult
from harness.scenario.expectation import expectation_needs_lock, expected_verdict

_BY_VERDICT: dict[str, Kind] = {"reproduced": "regression", "other-failure": "new-failure", "passed": "fix"}


@dataclass(frozen=True)
class Observation:
    task: Task
    kind: Kind
    now: StoredResult
    before: StoredResult | None
    is_new: bool
    is_unverified: bool = False
    """Whether it only shows that the scenario's expectation for an old release was never right."""

    @property
    def is_confirmed(self) -> bool:
        return is_steady(self.now.result, self.task.cell)


@dataclass(frozen=True)
class Row:
    """The cells of one scenario. The first is `latest`."""

    tasks: Sequence[Task]
    history: History

    def observations(self) -> list[Observation]:
        found = (self._news(task, task.result) if task.result else self._lasting(task) for task in self.tasks)
        return [replace(item, is_unverified=self._is_unverified(item)) for item in found if item]

    def _is_unverified(self, item: Observation) -> bool:
        """A cell that has once been as expected, and is no longer, is news at any age."""
        if not item.task.is_backfill or item.kind == "stopped":
            return False
        results = (stored.result for stored in self.history.same(item.task.cell))
        return not any(is_steady(result, item.task.cell) and not result.surprise for result in results)

    def standing(self, task: Task, before: datetime.datetime | None = None) -> StoredResult | None:
        """The cell's last verdict that can be relied on."""
        steady = (stored for stored in line_of(task, self.history) if is_steady(stored.result, task.cell))
        earlier = [stored for stored in steady if before is None or stored.result.started < before]
        return earlier[-1] if earlier else None

    @property
    def release(self) -> StoredResult | None:
        latest = self.tasks[0]
        is_usable = latest.result and is_steady(latest.result.result, latest.cell)
        return latest.result if is_usable else self.standing(latest)

    def _baseline(self, task: Task) -> StoredResult | None:
        """What tonight's result is compared with. The first tip is compared with the newest release."""
        return self.standing(task, task.since) or (self.release if task.role == "tip" else None)

    def _last_verdict(self, task: Task) -> Verdict | None:
        """A commit has no expected verdict, so with nothing else that of its version stands in."""
        if baseline := self._baseline(task):
            return baseline.result.verdict
        return _expected_today(task) if task.role == "tip" else None

    def _news(self, task: Task, now: StoredResult) -> Observation | None:
        result = now.result
        if result.verdict == "not-applicable" or task.cell.ruled_out:
            return None
        if not has_verdict(result):
            return self._stop(task, now)
        before = self._baseline(task)
        has_changed = self._last_verdict(task) not in (None, result.verdict)
        if has_changed or (result.surprise and not (before and before.result.surprise)):
            return Observation(task, _BY_VERDICT[result.verdict], now, before, is_new=True)
        return self._lasting(task)

    def _stop(self, task: Task, now: StoredResult) -> Observation | None:
        is_skipped = task.is_skipped
        line = self.history.of(task.cell) if is_skipped else line_of(task, self.history)
        earlier = [stored for stored in line if stored.result.started < task.since]
        if earlier and has_verdict(earlier[-1].result):
            return Observation(task, "stopped", now, earlier[-1], is_new=True)
        return None if is_skipped else Observation(task, "error", now, None, is_new=True)

    def _lasting(self, task: Task) -> Observation | None:
        is_usable = task.result and has_verdict(task.result.result)
        if task.is_skipped or (now := task.result if is_usable else self.standing(task)) is None:
            return None
        result = now.result
        if task.role == "tip":  # Where the newest release fails in the same way, that tells it.
            is_wrong = result.verdict not in ("passed", self.release and self.release.result.verdict)
        else:  # The scenario may have been corrected, and the cell's turn may be weeks away.
            is_foreseen = result.target == str(task.cell.target) and result.verdict == _expected_today(task)
            is_wrong = result.surprise and not is_foreseen and not cannot_apply(task.cell)
        return Observation(task, _BY_VERDICT[result.verdict], now, None, is_new=False) if is_wrong else None


def _expected_today(task: Task) -> Verdict | None:
    """By the scenario as it is now. None if only a lock can tell."""
    cell, versions = task.cell, task.cell.target.versions
    if expectation_needs_lock(cell.scenario, cell.variant, versions):
        return None
    return expected_verdict(cell.scenario, cell.variant, versions)
