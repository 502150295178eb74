"""Build the environments that may be needed next, while a cell runs."""

import collections
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from harness.run import Bench, Cell
from harness.run.placement import place
from harness.scenario.expectation import applicability_needs_lock, why_not_applicable


class Ahead:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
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
            with self._bench.progress.cell("next", None):
                while cell := self._take():
                    # What fails here fails again, and is told, in its own turn.
                    with suppress(Exception, KeyboardInterrupt):
                        self._prepare(self._bench.with_version(cell()))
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
        placement = place(cell, self._bench)
        applies = why_not_applicable(scenario, placement.lock.versions) is None
        if applies and self._bench.cache.budget.has_room_for(placement.lock.sizes):
            with placement.open():
                pass
