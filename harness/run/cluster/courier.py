"""Send one cell to its node or nodes, and store the result that comes back."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray

from harness import locations
from harness.errors import SetupError
from harness.results.model import StoredResult
from harness.results.reading import folder_as_stored
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.cluster.nodes import Team
from harness.run.cluster.parcels import Parcel, pack
from harness.run.cluster.roster import last_line, only_on
from harness.run.cluster.tasks import Errand, Remark, run_errand
from harness.run.cluster.team import hold_team, resources_of
from harness.run.materials import snapshot_cell
from harness.run.services import Services

_PARCELS_UNDER_WAY = 4


class Courier:
    def __init__(self, services: Services, store: ResultStore, earlier: Iterable[StoredResult]) -> None:
        self._services = services
        self._store = store
        self._earlier = defaultdict(list)
        for stored in earlier:
            self._earlier[stored.result.scenario, stored.result.variant].append(stored)
        own_images = locations.images() != locations.shipped_images().resolve()
        self._images = _put(locations.images()) if own_images else None
        self._scenarios: dict[tuple[Path, str | None], list[Any]] = {}
        self._lock = threading.Lock()
        self._task = ray.remote(max_calls=1)(run_errand)

    def run(self, cell: Cell, team: Team, notes: Sequence[str]) -> StoredResult:
        """Raises SetupError, with nothing stored, unless the whole result arrives."""
        earlier = [
            stored
            for stored in self._earlier.get((cell.scenario.id, cell.variant), ())
            if cell.target.follows_latest or stored.result.target == str(cell.target)
        ]
        node, demand = team[0]
        try:
            with ExitStack() as stack:
                errand, where = Errand.of(cell, self._scenario(cell), self._images, earlier), only_on(node.id)
                if len(team) > 1:
                    errand, where = stack.enter_context(hold_team(team, errand))
                    notes = [*notes, f"The hosts were, in order: {', '.join(item.name for item, _ in team)}."]
                stream = self._task.options(
                    _generator_backpressure_num_objects=_PARCELS_UNDER_WAY, **resources_of(demand), **where
                ).remote(errand)
                try:
                    return self._receive(cell, map(ray.get, stream), notes)
                except OSError:
                    ray.cancel(stream, force=True)
                    raise
        except (ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError) as error:
            node.is_lost = True
            raise SetupError("it died, or was cut off") from error
        except ray.exceptions.RayError as error:
            raise SetupError(last_line(error)) from error

    def _scenario(self, cell: Cell) -> list[Any]:
        with self._lock, ExitStack() as stack:
            key = cell.scenario.folder, cell.variant if cell.confined else None
            if key not in self._scenarios:
                self._scenarios[key] = _put(snapshot_cell(cell, self._services, self._store.root, stack))
            return self._scenarios[key]

    def _receive(self, cell: Cell, messages: Iterable[object], notes: Sequence[str]) -> StoredResult:
        with self._store.draft() as draft:
            last = None
            for last in messages:
                if isinstance(last, Remark):
                    getattr(self._services.progress, last.kind)(last.text)
                elif isinstance(last, Parcel):
                    last.unpack(draft.folder)
            if not isinstance(last, StoredResult):
                raise SetupError("it ended without a result")
            if last.reused:
                return last
            if last.folder is None:
                raise SetupError(last.result.reason)
            folder = folder_as_stored(cell.scenario.folder, self._store.root)
            known_here = {"notes": [*last.result.notes, *notes], "scenario_folder": folder}
            return draft.finish(last.result.model_copy(update=known_here))


def _put(folder: Path) -> list[Any]:
    return [ray.put(parcel) for parcel in pack(folder)]
