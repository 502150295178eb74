"""Run one cell on a node, in a process of its own, whose end ends the cell's sandbox."""

import dataclasses
import os
import queue
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import ray

from harness import locations
from harness.files import owned_folder
from harness.loading import load_scenario
from harness.progress import Progress
from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.cluster.parcels import Parcel, pack, unpack
from harness.run.hosts import Nodes
from harness.run.pipeline import run_cell
from harness.run.resume import EarlierResults
from harness.run.services import Services


@dataclass(frozen=True)
class Errand:
    """A cell on its way to a node. Folders are references to their parcels."""

    scenario_id: str
    scenario: Sequence[Any]
    images: Sequence[Any] | None
    """The recipes and locks, unless they are the shipped ones."""
    fields: Mapping[str, Any]
    """All of the cell but its scenario."""
    earlier: Sequence[StoredResult]
    nodes: Nodes | None = None
    """For a cell of several hosts."""

    @classmethod
    def of(
        cls,
        cell: Cell,
        scenario: Sequence[Any],
        images: Sequence[Any] | None,
        earlier: Sequence[StoredResult],
    ) -> Self:
        return cls(cell.scenario.id, scenario, images, fields_of(cell), earlier)

    @contextmanager
    def arrive(self, progress: Progress) -> Iterator[tuple[Cell, Services, Path]]:
        """On the node: give the cell, the services for it, and a folder to work in."""
        with owned_folder(locations.cache() / "work", "errand-") as folder:
            os.environ.pop("REPRO_IMAGES", None)
            if self.images is not None:
                os.environ["REPRO_IMAGES"] = str(unpack(map(ray.get, self.images), folder / "images"))
            copy = unpack(map(ray.get, self.scenario), folder / "scenarios" / self.scenario_id)
            cell = Cell(load_scenario(copy), **self.fields)
            cell = dataclasses.replace(cell, scenario=cell.changes.applied_to(cell.scenario, cell.variant))
            services = Services(progress)
            services.nodes, services.machine.hosts = self.nodes, cell.hardware.hosts
            yield cell, services, folder


def fields_of(cell: Cell) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(cell) if field.name != "scenario")
    return {name: getattr(cell, name) for name in names}


@dataclass(frozen=True)
class Remark:
    kind: Literal["note", "warn", "detail"]
    text: str


def run_errand(errand: Errand) -> Iterator[Remark | Parcel | StoredResult]:
    """Give progress, then the result's folder, and last the result. Without that last, nothing counts."""
    relay = _Relay()
    with errand.arrive(relay) as (cell, services, folder):

        def work() -> None:
            try:
                store = ResultStore(folder / "results", services.redactor)
                relay.said.put(run_cell(cell, services, store, earlier=EarlierResults(errand.earlier)))
            except BaseException as error:
                relay.said.put(error)

        threading.Thread(target=work, daemon=True).start()
        while isinstance(said := relay.said.get(), Remark):
            yield dataclasses.replace(said, text=services.redactor.text(said.text))
        if isinstance(said, BaseException):
            raise said
        if said.folder and not said.reused:
            yield from pack(said.folder)
    yield said


class _Relay(Progress):
    def __init__(self) -> None:
        self.said: queue.SimpleQueue[Remark | StoredResult | BaseException] = queue.SimpleQueue()

    def note(self, text: str) -> None:
        self.said.put(Remark("note", text))

    def warn(self, text: str) -> None:
        self.said.put(Remark("warn", text))

    def detail(self, text: str) -> None:
        if self.said.empty():
            self.said.put(Remark("detail", text))

    @contextmanager
    def task(self, title: str) -> Iterator[None]:
        self.note(title)
        yield
