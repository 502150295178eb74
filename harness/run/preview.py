"""`--plan`: where each cell would run, and what it would download. Nothing is installed, pulled or run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from harness.environment.cache.budget import UNPACKED_PER_DOWNLOADED
from harness.environment.lock import Lock
from harness.environment.models import hub
from harness.environment.models.store import is_generated, local_folder
from harness.environment.runners import cuda_of
from harness.errors import ReproError, SetupError, explain_os_error
from harness.progress import Progress
from harness.run.cell import Cell
from harness.run.placement import Route, baseline_of, find_route, route_of_commit
from harness.run.preflight import Preflight, UnsupportedDeviceError
from harness.run.services import Services
from harness.sandbox.assumed import assumed_machine
from harness.scenario.expectation import applicability_needs_lock, why_not_applicable

Status = Literal["ready", "skipped", "not-applicable", "error"]


@dataclass(frozen=True)
class Download:
    kind: Literal["image", "package", "model"]
    name: str
    bytes: int | None
    """None if it is not known."""


@dataclass(frozen=True)
class Preview:
    """What a run would do with one cell."""

    cell: Cell
    status: Status
    reason: str = ""
    route: Route | None = None
    devices: str = ""
    needs: tuple[str, ...] = ()
    """What the runner must have, which matters where it is only assumed."""
    downloads: tuple[Download, ...] = ()
    notes: tuple[str, ...] = ()

    def disk(self) -> dict[object, int]:
        """The bytes that it adds, by what they hold. Cells share what has the same key."""
        sizes: dict[object, int] = {
            item: int(item.bytes * (UNPACKED_PER_DOWNLOADED if item.kind == "package" else 1))
            for item in self.downloads
            if item.bytes
        }
        if self.route and self.route.lock and self.route.image:  # An image has a copy of the packages.
            for item in (item for item in self.downloads if item.kind == "package" and item.bytes):
                sizes["image", item] = sizes[item]
        return sizes


def total_download(previews: Iterable[Preview]) -> int:
    return sum(item.bytes or 0 for item in {item for preview in previews for item in preview.downloads})


def total_disk(previews: Iterable[Preview]) -> int:
    return sum({key: size for preview in previews for key, size in preview.disk().items()}.values())


def services_assuming(runner: str | None, progress: Progress) -> Services:
    """Those of this machine, or of the `runner` of `--assume`, which has Docker."""
    services = Services(progress)
    if runner is not None:
        services.machine = assumed_machine(runner, services.images.runners)
        services.docker_answers = True
    return services


@dataclass
class Previewer:
    services: Services
    _model_sizes: dict[str, tuple[int | None, str | None]] = field(default_factory=dict)
    _hub_answers: bool = True

    def preview(self, cell: Cell) -> Preview:
        """The stages are those of `run_cell`, up to the lock."""
        services = self.services
        lacking = cell.ruled_out or services.machine.why_not_held(cell.hardware)
        try:
            cell = services.pin_latest(cell)
            versions = cell.target.versions
            is_known = not cell.target.unreleased and not applicability_needs_lock(cell.scenario, versions)
            if is_known and (outside := why_not_applicable(cell.scenario, versions)):
                return Preview(cell, "not-applicable", outside)
            return Preview(cell, "skipped", lacking) if lacking else self._placed(cell)
        except UnsupportedDeviceError as error:
            return Preview(cell, "skipped", str(error))
        except (ReproError, OSError) as error:
            reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
            return Preview(cell, "skipped", lacking) if lacking else Preview(cell, "error", reason)

    def _placed(self, cell: Cell) -> Preview:
        services = self.services
        route = (route_of_commit if cell.target.unreleased else find_route)(cell, services)
        if route.lock and (outside := why_not_applicable(cell.scenario, route.lock.versions)):
            return Preview(cell, "not-applicable", outside)
        if services.machine.is_real and cell.confined and (refusal := services.why_not_confined()):
            raise SetupError(refusal)
        models = [*self._models(cell)]
        routes = [route, *self._baseline(cell, route)]
        software = (item for one in routes for item in (*self._images(one), *self._packages(one.lock)))
        downloads = (*dict.fromkeys(software), *(item for item, _ in models))
        notes = (*route.notes, *(note for _, note in models if note))
        return Preview(
            cell, "ready", "", route, self._devices(cell), self._needs(cell, route), downloads, notes
        )

    def _baseline(self, cell: Cell, route: Route) -> Iterator[Route]:
        if slowdown := cell.scenario.document.slowdown:
            official = bool(route.image and not route.lock)
            try:
                yield find_route(
                    baseline_of(cell, slowdown.baseline, route.backend, official=official), self.services
                )
            except ReproError as error:
                raise SetupError(f"The baseline {slowdown.baseline} cannot be set up. {error}") from error

    def _devices(self, cell: Cell) -> str:
        machine, hardware = self.services.machine, cell.hardware
        if (model := machine.device_model(hardware)) is None:
            return str(hardware)
        leased = machine.leased_count(hardware)
        devices = f"{hardware.count} x {model}" + f" ({leased} leased)" * (leased != hardware.count)
        return devices + f" on each of {hardware.hosts} hosts" * (hardware.hosts > 1)

    def _needs(self, cell: Cell, route: Route) -> tuple[str, ...]:
        rules = self.services.images.runners
        if cell.device == "ascend":
            cann = rules.cann_for(cell.target.versions) if route.lock else None
            return (str(cann),) if cann else ()
        cuda = cuda_of(route.lock.versions) if route.lock else route.cuda
        least = rules.drivers.get(str(cuda.major)) if cuda and cell.device == "cuda" else None
        needs = [f"driver {least} or newer"] * bool(least)
        preflight = Preflight(cell, self.services.machine, rules)
        if route.lock and not route.toolkit and preflight.needs_nvcc(route.lock.versions):
            needs.append(f"nvcc {'in the base image' if route.image else 'on the host'}")
        return tuple(needs)

    def _images(self, route: Route) -> Iterator[Download]:
        """An assumed runner is a new one, and has nothing yet."""
        for name in filter(None, [route.image, route.toolkit.image if route.toolkit else None]):
            if not (self.services.machine.is_real and self.services.docker_engine.find_image(name)):
                yield Download("image", name, None)

    def _packages(self, lock: Lock | None) -> Iterator[Download]:
        sizes = lock.sizes if lock else {}
        return (
            Download("package", pin, size or None) for pin, size in sizes.items() if pin not in self._cached
        )

    @cached_property
    def _cached(self) -> set[str]:
        return self.services.cache.budget.packages.downloaded() if self.services.machine.is_real else set()

    def _models(self, cell: Cell) -> Iterator[tuple[Download, str | None]]:
        """Each with a remark. A tiny model is made here."""
        services = self.services
        for source in dict.fromkeys(cell.scenario.variants[cell.variant].all_models.values()):
            if is_generated(source):
                continue
            if folder := local_folder(source, cell.scenario.folder):
                if services.machine.is_real and not folder.exists():
                    raise SetupError(f"The model's folder {folder} does not exist. Put the model there.")
            elif not (services.machine.is_real and hub.is_fetched(source, services.cache.root / "hub")):
                size, remark = self._model_size(source)
                yield Download("model", source, size), remark

    def _model_size(self, source: str) -> tuple[int | None, str | None]:
        """The runner may have a token or a network that this machine lacks, so a refusal is only a remark."""
        if source not in self._model_sizes and self._hub_answers:
            try:
                self._model_sizes[source] = hub.size_of(source), None
            except hub.HubUnreachableError:
                self._hub_answers = False
            except SetupError as error:
                self._model_sizes[source] = None, str(error)
        return self._model_sizes.get(source, (None, None))
