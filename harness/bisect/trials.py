"""Run the cell at a point of the axis, or find its stored result."""

import collections
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.bisect.search import Outcome
from harness.environment.lock import Lock
from harness.errors import SetupError
from harness.judge.verdicts import ABOUT_THE_ENGINE, Sighting, Verdict
from harness.results.model import LOCK_NAME, StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.pipeline import intended_result, run_cell
from harness.run.placement import place
from harness.run.resume import repeats
from harness.run.services import Services
from harness.scenario.expectation import applicability_needs_lock, why_not_applicable

# Build the environments that may be needed next, while a cell runs.


class Ahead:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._wanted: collections.deque[Callable[[], Cell]] = collections.deque()
        self._working = threading.Lock()

    def start(self, cells: Iterable[Callable[[], Cell]]) -> None:
        self._wanted.extend(cells)
        if self._wanted and self._working.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        """Begin no more: the run has ended, and its outcome rules out some of them."""
        self._wanted.clear()

    def _work(self) -> None:
        try:
            with self._services.progress.cell("next", None):
                while cell := self._take():
                    # What fails here fails again, and is told, in its own turn.
                    with suppress(Exception, KeyboardInterrupt):
                        self._prepare(self._services.with_version(cell()))
        finally:
            self._working.release()

    def _take(self) -> Callable[[], Cell] | None:
        with suppress(IndexError):
            return self._wanted.popleft()
        return None

    def _prepare(self, cell: Cell) -> None:
        scenario, pinned = cell.scenario, cell.target.versions
        if not applicability_needs_lock(scenario, pinned) and why_not_applicable(scenario, pinned):
            return
        placement = place(cell, self._services)
        applies = why_not_applicable(scenario, placement.lock.versions) is None
        if applies and self._services.cache.budget.has_room_for(placement.lock.sizes):
            with placement.open():
                pass


# Single runs of a cell: those that are stored already, and new ones.

_OUTCOMES: dict[Verdict, Outcome] = {"passed": "good", "reproduced": "bad"}


@dataclass(frozen=True)
class Trial:
    """One attempt."""

    verdict: Verdict
    reason: str
    stored: StoredResult | None = None
    sighting: Sighting | None = None
    reused: bool = False

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.verdict, "skip")

    @property
    def folder(self) -> Path | None:
        return self.stored.folder if self.stored else None

    @property
    def lock(self) -> Lock | None:
        try:
            return Lock.parse((self.folder / LOCK_NAME).read_text(encoding="utf-8")) if self.folder else None
        except (OSError, ValueError):
            return None


def trials_of(stored: StoredResult, *, reused: bool) -> list[Trial]:
    result = stored.result
    return [Trial(item.verdict, item.reason, stored, item.sighting, reused) for item in result.attempts] or [
        Trial(result.verdict, result.reason, stored, None, reused)
    ]


class Trials:
    def __init__(self, services: Services, store: ResultStore, known: Iterable[StoredResult]) -> None:
        self._services = services
        self._store = store
        self._known = [stored for stored in known if stored.result.verdict in ABOUT_THE_ENGINE]
        self._conditions: tuple[str | None, ...] | None = None
        self._ahead = Ahead(services)
        self.seconds: list[float] = []
        """Of each new run."""

    @property
    def targets(self) -> str:
        """The targets and days that have results, as one text."""
        results = (stored.result for stored in self._known)
        return "\n".join(f"{result.target} {result.lock and result.lock.as_of}" for result in results)

    def stored(self, cell: Cell) -> list[Trial]:
        """Every attempt that running the cell would repeat. An `error` says nothing, and is tried again."""
        if cell.ruled_out:
            return []
        same_target = [stored for stored in self._known if stored.result.target == str(cell.target)]
        intended = intended_result(cell, self._services, self._store.root) if same_target else None
        found = (
            stored for stored in same_target if intended and repeats(intended, stored.result, cell.base_image)
        )
        trials = (trial for stored in found for trial in trials_of(stored, reused=True))
        return [trial for trial in trials if trial.verdict != "error"]

    def run(self, cell: Cell, ahead: Sequence[Callable[[], Cell]]) -> Trial:
        """Run the cell once, and meanwhile build the environments of those that may come next."""
        try:
            stored = run_cell(cell, self._services, self._store, on_running=lambda: self._ahead.start(ahead))
        finally:
            self._ahead.stop()
        self.seconds.append(stored.result.seconds)
        if stored.result.verdict in ABOUT_THE_ENGINE:
            self._check_conditions(stored)
            self._known.append(stored)
        return trials_of(stored, reused=False)[0]

    def _check_conditions(self, stored: StoredResult) -> None:
        conditions = stored.result.scenario_digest, stored.result.device_model
        self._conditions = self._conditions or conditions
        if conditions != self._conditions:
            what = "scenario's files" if conditions[0] != self._conditions[0] else "device model"
            raise SetupError(
                f"The {what} changed during the search, so its runs cannot be compared. Search again."
            )
