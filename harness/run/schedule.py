"""Run many cells on this host: side by side, in an order that reuses environments, building one ahead."""

import queue
import re
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import partial

from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.pipeline import run_cell
from harness.run.placement import place
from harness.run.resume import EarlierResults
from harness.run.services import Services
from harness.scenario.expectation import applicability_needs_lock, why_not_applicable
from harness.scenario.format import Scenario
from harness.scenario.steps import RunStep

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
    services: Services,
    store: ResultStore,
    *,
    workers: int = 1,
    earlier: EarlierResults | None = None,
    may_start: Callable[[int], bool] = lambda _: True,
) -> Finishing:
    """`may_start` gets a cell's index when its turn comes. A cell that it refuses gives no result."""
    return _Schedule(cells, services, store, earlier or EarlierResults(), may_start).run(workers)


class _Schedule:
    def __init__(
        self,
        cells: Sequence[Cell],
        services: Services,
        store: ResultStore,
        earlier: EarlierResults,
        may_start: Callable[[int], bool],
    ) -> None:
        self._cells = cells
        self._may_start = may_start
        self._services = services
        self._store = store
        self._earlier = earlier
        self._waiting = run_order(cells)[::-1]
        self._ahead = LookAhead(services, earlier)
        self._lock = threading.Lock()
        self._unfinished: dict[int, StoredResult] = {}
        """What is stored so far of the cells that are in a later attempt."""
        self._finished: queue.SimpleQueue[tuple[int, StoredResult] | BaseException | None] = (
            queue.SimpleQueue()
        )
        """None stands for a cell that was refused."""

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
                if finished:
                    self._unfinished.pop(finished[0], None)
                    yield finished
        except BaseException as error:
            self._services.clock.cancel()
            deadline = self._services.clock.now() + _CLEAN_UP_PATIENCE
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - self._services.clock.now()))
            if not isinstance(error, GeneratorExit):
                yield from self._stored_meanwhile().items()
            raise

    def _stored_meanwhile(self) -> dict[int, StoredResult]:
        stored = dict(self._unfinished)
        while not self._finished.empty():
            if isinstance(finished := self._finished.get(), tuple):
                stored[finished[0]] = finished[1]
        return stored

    def _work(self) -> None:
        try:
            while taken := self._take():
                number, index = taken
                cell = self._cells[index]
                self._services.clock.check()
                if not self._may_start(index):
                    self._finished.put(None)
                    continue
                look_ahead = partial(self._look_ahead, cell)
                with self._services.progress.cell(
                    f"{number}/{len(self._cells)}", f"{cell}, on {cell.hardware}"
                ):
                    stored = run_cell(
                        cell,
                        self._services,
                        self._store,
                        earlier=self._earlier,
                        on_running=look_ahead,
                        on_stored=partial(self._unfinished.__setitem__, index),
                    )
                self._finished.put((index, stored))
        except BaseException as error:
            self._finished.put(error)

    def _take(self) -> tuple[int, int] | None:
        with self._lock:
            if not self._waiting:
                return None
            index = self._waiting.pop()
            return len(self._cells) - len(self._waiting), index

    def _look_ahead(self, running: Cell) -> None:
        with self._lock:
            self._ahead.start(running, (self._cells[index] for index in reversed(self._waiting)))


def measures_speed(scenario: Scenario) -> bool:
    """Whether its verdict may turn on a time, or on the figures that a benchmark writes."""
    document = scenario.document
    return any(isinstance(step, RunStep) and step.result for step in document.steps) or any(
        re.search("seconds|latency|first_token", item.source) for item in document.expressions.values()
    )


class LookAhead:
    """Builds the next cell's environment while the present cell runs. For one thread at a time."""

    def __init__(self, services: Services, earlier: EarlierResults) -> None:
        self._services = services
        self._earlier = earlier
        self._begun: set[object] = set()

    def start(self, running: Cell, coming: Iterable[Cell]) -> None:
        self._begun.add(environment_of(running))
        if measures_speed(running.scenario):
            return  # Our own load must not cross its threshold.
        cell = None
        with suppress(Exception):  # Another cell's fault is not the running one's.
            cell = next(filter(self._may_need_environment, coming), None)
        if cell and environment_of(cell) not in self._begun:
            self._begun.add(environment_of(cell))
            with suppress(RuntimeError):  # There is no memory for another thread.
                threading.Thread(target=self._prepare, args=[cell], daemon=True).start()

    def _may_need_environment(self, cell: Cell) -> bool:
        if cell.ruled_out or cell.target.follows_latest or self._earlier.has_run(cell):
            return False
        versions = cell.target.versions
        return not self._services.machine.why_not_held(cell.hardware) and (
            applicability_needs_lock(cell.scenario, versions)
            or not why_not_applicable(cell.scenario, versions)
        )

    def _prepare(self, cell: Cell) -> None:
        """What fails here fails again, and is told, in the cell's own turn."""
        services = self._services
        with services.progress.cell("next", None), suppress(Exception, KeyboardInterrupt):
            placement = place(cell, services)
            applies = why_not_applicable(cell.scenario, placement.lock.versions) is None
            if applies and services.cache.budget.has_room_for(placement.lock.sizes):
                with placement.open():
                    pass
