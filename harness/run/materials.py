"""What a cell works with besides its environment: the scenario's files, models and sources."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.environment.lock import Lock
from harness.environment.models.store import Model, hub_name
from harness.environment.recipes import Recipes
from harness.errors import SetupError
from harness.files import owned_folder
from harness.run.cell import Cell
from harness.run.confinement import check_files
from harness.run.services import Services
from harness.scenario.format import Scenario
from harness.scenario.plan import Plan
from harness.scenario.planning import Facts, HostAddress, installed_among, make_plan
from harness.scenario.snapshot import take_snapshot

_DUMMY_WEIGHTS = re.compile(r"(?i)load.?format\W+(LoadFormat\W+)?dummy\b")


def snapshot_scenario(scenario: Scenario, services: Services, results: Path, stack: ExitStack) -> Path:
    snapshot = stack.enter_context(owned_folder(services.scratch, "scenario-")) / "copy"
    take_snapshot(scenario, snapshot, left_out=_our_folders(services, results))
    return snapshot


def snapshot_cell(cell: Cell, services: Services, results: Path, stack: ExitStack) -> Path:
    """A confined cell's is taken only if it would hold none of the user's files."""
    if cell.confined:
        check_files(cell.scenario, cell.variant, _our_folders(services, results))
    return snapshot_scenario(cell.scenario, services, results, stack)


def _our_folders(services: Services, results: Path) -> list[Path]:
    return [
        services.cache.root,
        *(folder.resolve() for folder in (results, results / "cells", results / "site")),
    ]


class Materials:
    """All of it is on disk, and kept from eviction for as long as `stack` lasts."""

    def __init__(
        self,
        cell: Cell,
        lock: Lock,
        snapshot: Path,
        services: Services,
        stack: ExitStack,
        hidden: Sequence[Path] = (),
    ) -> None:
        """`hidden` are further folders to keep out of a confined cell's sight."""
        self.hidden = hidden
        self.lock = lock
        self.snapshot = snapshot
        self.sources: dict[str, Path] = {}
        self._services = services
        self._stack = stack
        self.models = {
            name: stack.enter_context(open_model(cell, name, services))
            for name in cell.scenario.variants[cell.variant].all_models
        }
        # An official image's lock has no hashes, and no recipe has left anything out of it.
        is_ours = any(package.hashes or package.commit for package in lock.packages)
        self._withheld = services.lock_request(cell).leave_out if is_ours else ()
        self.plan(cell, itertools.count(8000))  # Fetches the sources that the steps name.

    @property
    def folders(self) -> list[Path]:
        models = (folder for model in self.models.values() for folder in (model.root, *model.linked))
        return [*models, *self.sources.values()]

    def plan(
        self,
        cell: Cell,
        ports: Iterator[int],
        spell: Callable[[Path], str] = str,
        hosts: Sequence[HostAddress] = (),
    ) -> Plan:
        models = {name: spell(model.path) for name, model in self.models.items()}
        return plan_cell(
            cell,
            self.lock,
            self._services.recipes,
            models,
            lambda name: spell(self._source(name)),
            ports,
            self._withheld,
            hosts,
        )

    def _source(self, name: str) -> Path:
        if name not in self.sources:
            self.sources[name] = open_source(name, self.lock, self._services, self._stack)
        return self.sources[name]


def open_model(cell: Cell, name: str, services: Services) -> AbstractContextManager[Model]:
    """`name` is one of the variant's `all_models`."""
    scenario, variant = cell.scenario, cell.scenario.variants[cell.variant]
    source, says = variant.all_models[name], variant.said_by(name)
    needs_weights = True
    if source.startswith("tiny:./") and not any("+" in item for item in variant.all_models.values()):
        needs_weights = not any(map(_DUMMY_WEIGHTS.search, cell.texts()))
    return services.models.open(
        source,
        scenario.folder,
        says,
        devices=cell.hardware.count * cell.hardware.hosts,
        needs_weights=needs_weights,
    )


def open_source(name: str, lock: Lock, services: Services, stack: ExitStack) -> Path:
    package = next((item for item in lock.packages if item.name == canonicalize_name(name)), None)
    if package is None:
        raise SetupError(f"source({name!r}): that package is not installed. Name one of the target's.")
    if package.commit and lock.build:
        return stack.enter_context(services.sources.open_commit(lock.build.project))
    # A confined cell's lock may have only the hashes of wheels. The index's own hash is still checked.
    hashes = package.hashes if lock.vouched is None else ()
    return stack.enter_context(services.sources.open(package.name, package.version, hashes)).tree


def plan_cell(
    cell: Cell,
    lock: Lock,
    recipes: Recipes,
    models: dict[str, str],
    source: Callable[[str], str],
    ports: Iterator[int],
    withheld: Sequence[str] = (),
    hosts: Sequence[HostAddress] = (),
) -> Plan:
    """`models` are paths, under the names that templates know them by."""
    sources = cell.scenario.variants[cell.variant].all_models
    hub = {
        own: models[name]
        for name in reversed(models)
        if (own := hub_name(sources[name], cell.scenario.folder))
    }
    hub |= {name.removeprefix("hub."): path for name, path in models.items() if name.startswith("hub.")}
    facts = Facts(
        installed=installed_among(lock.versions),
        source=source,
        model=models.get("model"),
        models={
            name.removeprefix("models."): path for name, path in models.items() if name.startswith("models.")
        },
        packages=lock.versions,
        free_ports=ports,
        hosts=hosts,
        withheld=withheld,
        withheld_modules=lock.withheld.modules,
        withheld_files=lock.withheld.patterns,
        launches=recipes.launches(lock.versions, cell.device, tiny_models=cell.has_tiny_models),
    )
    plan = make_plan(cell.scenario, cell.variant, facts)
    return plan.model_copy(update={"hub": hub, "real_devices": cell.hardware.needs_devices})
