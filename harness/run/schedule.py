"""Run many cells on this host: side by side, in an order that reuses environments, building one ahead."""

import queue
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress

from harness.errors import ReproError
from harness.results import ResultStore, StoredResult
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.placement import place
from harness.run.resume import Earlier
from harness.run.runner import run_cell
from harness.scenario.expectation import why_not_applicable

_CLEAN_UP_PATIENCE = 3  # A worker that is still in a build after this ends with the process, and uv with it.

Finishing = Generator[tuple[int, StoredResult], None, None]
"""Each cell's index and result, as it finishes. Closing it ends the cells that still run."""


def environment_of(cell: Cell) -> tuple[object, ...]:
    """The same for cells that run in the same environment. It needs no lock, and no network."""
    wishes = cell.environment
    return cell.target, cell.device, wishes.python, wishes.as_of, tuple(sorted(wishes.add))


def run_order(cells: Sequence[Cell]) -> list[int]:
    """The cells' indexes, with each moved up to the first that has its environment."""
    first: dict[object, int] = {}
    return sorted(range(len(cells)), key=lambda index: first.setdefault(environment_of(cells[index]), index))


def run_cells(
    cells: Sequence[Cell],
    bench: Bench,
    store: ResultStore,
    *,
    workers: int = 1,
    earlier: Earlier | None = None,
) -> Finishing:
    return _Schedule(cells, bench, store, earlier or Earlier()).run(workers)


class _Schedule:
    def __init__(self, cells: Sequence[Cell], bench: Bench, store: ResultStore, earlier: Earlier) -> None:
        self._cells = cells
        self._bench = bench
        self._store = store
        self._earlier = earlier
        self._waiting = run_order(cells)[::-1]
        self._prepared: set[object] = set()
        self._is_preparing = False
        self._lock = threading.Lock()
        self._finished: queue.SimpleQueue[tuple[int, StoredResult] | BaseException] = queue.SimpleQueue()

    def run(self, workers: int) -> Finishing:
        threads = [
            threading.Thread(target=self._work, daemon=True) for _ in range(min(workers, len(self._cells)))
        ]
        try:
            for thread in threads:
                thread.start()
            for _ in self._cells:
                finished = self._finished.get()
                if isinstance(finished, BaseException):
                    raise finished
                yield finished
        except BaseException:
            self._bench.clock.cancel()
            deadline = self._bench.clock.now() + _CLEAN_UP_PATIENCE
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - self._bench.clock.now()))
            raise

    def _work(self) -> None:
        try:
            while taken := self._take():
                number, index = taken
                cell = self._cells[index]
                self._bench.clock.check()
                with self._bench.progress.cell(f"{number}/{len(self._cells)}", f"{cell}, on {cell.hardware}"):
                    stored = run_cell(
                        cell, self._bench, self._store, earlier=self._earlier, on_running=self._look_ahead
                    )
                self._finished.put((index, stored))
        except BaseException as error:
            self._finished.put(error)

    def _take(self) -> tuple[int, int] | None:
        with self._lock:
            if not self._waiting:
                return None
            index = self._waiting.pop()
            self._prepared.add(environment_of(self._cells[index]))
            return len(self._cells) - len(self._waiting), index

    def _look_ahead(self) -> None:
        """Start on the next cell's environment, unless it is one that is there already."""
        with self._lock:
            if self._is_preparing or not self._waiting:
                return
            cell = self._cells[self._waiting[-1]]
            if environment_of(cell) in self._prepared:
                return
            self._prepared.add(environment_of(cell))
            self._is_preparing = True
        threading.Thread(target=self._prepare, args=[cell], daemon=True).start()

    def _prepare(self, cell: Cell) -> None:
        try:
            if not self._earlier.has_run(cell):
                with self._bench.progress.cell("next", None):
                    prepare(cell, self._bench)
        finally:
            self._is_preparing = False


def prepare(cell: Cell, bench: Bench) -> None:
    """Build a cell's environment ahead, if there is room.

    What fails here fails again, and is told, in its turn.
    """
    if cell.ruled_out or cell.target.follows_latest or bench.machine.why_not_held(cell.hardware):
        return
    with suppress(ReproError, OSError):
        placement = place(cell, bench)
        applies = why_not_applicable(cell.scenario, placement.lock.versions) is None
        if applies and bench.cache.budget.has_room_for(placement.lock.sizes):
            with placement.open():
                pass
