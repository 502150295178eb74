"""Decide where a cell runs: in a venv, in an image of ours, or in the engine's official image."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from harness.environment.images import ImageRule, NoBaseError, Toolkit
from harness.environment.index.uv import UnresolvableError
from harness.environment.lock import Lock
from harness.environment.resolver import today
from harness.errors import SetupError
from harness.run.cell import Cell
from harness.run.preflight import Preflight, UnsupportedDeviceError
from harness.run.services import Services
from harness.sandbox.job import Runtime
from harness.sandbox.toolchain import find_toolchain
from harness.sandbox.venv import host_variables
from harness.scenario.versions import Target


@dataclass(frozen=True)
class Route:
    """How a cell is to run, as far as that is known with no image at hand."""

    backend: Literal["venv", "docker"]
    lock: Lock | None = None
    """None in an official image."""
    image: str | None = None
    """The official image, or the base."""
    toolkit: Toolkit | None = None
    notes: tuple[str, ...] = ()
    cuda: Version | None = None
    """That of an official image, as far as it is known."""


@dataclass(frozen=True)
class Placement:
    backend: Literal["venv", "docker"]
    lock: Lock
    open: Callable[[], AbstractContextManager[Runtime]]
    """Builds the environment if need be."""
    official: str | None = None
    note: str | None = None

    def __str__(self) -> str:
        return f"{self.backend}, in the official image {self.official}" if self.official else self.backend


def choose_backend(cell: Cell, services: Services) -> Literal["venv", "docker"]:
    if cell.backend:
        return cell.backend
    if cell.base_image or cell.image:
        return "docker"
    return (
        "docker" if cell.hardware.needs_devices and not cell.confined and services.docker_answers else "venv"
    )


def place(cell: Cell, services: Services) -> Placement:
    """Find the cell's lock, and check the runner against it.

    Nothing is built, though an image is pulled where only that tells what it holds.
    """
    if (
        cell.confined
        and choose_backend(cell, services) == "venv"
        and (refusal := services.why_not_confined())
    ):
        raise SetupError(refusal)
    cell = services.with_version(cell)
    placement = _follow(find_route(cell, services), cell, services)
    return replace(placement, open=lambda: services.rehearsed(cell, placement.open()))


def find_route(cell: Cell, services: Services, difference: str | None = None) -> Route:
    """Nothing is pulled. `difference` says how the official image has turned out to differ from the cell."""
    backend = _allowed_backend(cell, services)
    # An official image has neither a patch, nor what lets the debugger into its processes.
    needs_ours = cell.target.unreleased or cell.changes.patch or (cell.attendance and cell.attendance.debug)
    model = services.machine.device_model(cell.hardware)
    official = None if needs_ours else services.images.official(cell.target, cell.device, model)
    if official is None:
        if cell.image == "official":
            _preflight(cell, services).check_devices(cell.target.versions, official=True)
            raise _no_official_image(cell, services)
        return _from_lock(cell, services, backend)
    name, rule = official
    # `latest` takes today's dependencies. Where there can be no lock, the image is as near as they come.
    day = cell.environment.as_of
    is_past = day is not None and day < today()
    if cell.image == "official" and is_past:
        raise SetupError(
            f"The scenario needs dependencies as of {day}, and an official image has its own. "
            "Pass --image built."
        )
    may_use_it = backend == "docker" and cell.image != "built" and not (cell.base_image or is_past)
    # An image's tag names one package. A verdict on other versions than the target's would be wrong.
    difference = difference or _other_follower(cell, services)
    refusal = difference and f"The official image {name} {difference}."
    notes: tuple[str, ...] = ()
    if may_use_it and (cell.image == "official" or (rule.default and (day is None or rule.no_lock))):
        if not refusal:
            return _in_official_image(cell, services, name, rule)
        if cell.image == "official":
            raise SetupError(f"{refusal} Pass --image built, or change the target.")
        if rule.no_lock:
            raise SetupError(f"{rule.no_lock} {refusal}")
        notes = (f"{refusal} An image was built from the lock instead.",)
    if rule.no_lock:
        undated = ", with no as-of day" * is_past
        raise SetupError(f"{rule.no_lock} Run it with Docker, in the official image {name}{undated}.")
    try:
        route = _from_lock(cell, services, backend)
        return replace(route, notes=(*notes, *route.notes))
    except (UnresolvableError, NoBaseError, UnsupportedDeviceError) as error:
        # So a release that is newer than our rules can still be placed.
        is_the_same_build = isinstance(error, UnsupportedDeviceError) and not rule.default
        if refusal or is_the_same_build or not may_use_it or not _names_only_engine(cell, services, rule):
            raise
        why = {UnresolvableError: "it has no lock", NoBaseError: "no base image is known for it"}
        note = (
            f"{cell.target} runs in its official image, as "
            f"{why.get(type(error), 'its wheels are for another device')}. `--image built` says more."
        )
        route = _in_official_image(cell, services, name, rule)
        return replace(route, notes=(note, *route.notes))


def route_of_commit(cell: Cell, services: Services) -> Route:
    """As much as is known with no build."""
    backend = _allowed_backend(cell, services)
    if cell.image == "official":
        raise _no_official_image(cell, services)
    return Route(backend, notes=("The lock and the image of a commit are known only once it is built.",))


def baseline_of(cell: Cell, baseline: Target, backend: Literal["venv", "docker"], *, official: bool) -> Cell:
    """A day that moves the target's dependencies leaves the baseline's alone."""
    cell = replace(cell, target=baseline, as_of=None, backend=backend)
    cell = replace(cell, changes=replace(cell.changes, patch=None))
    if backend == "docker":  # An official image and one of ours may differ in speed.
        cell = replace(cell, image="official" if official else "built")
    return cell


def _allowed_backend(cell: Cell, services: Services) -> Literal["venv", "docker"]:
    backend = choose_backend(cell, services)
    if cell.confined and backend == "docker":
        raise SetupError(
            "A confined cell cannot run in Docker. Leave out --backend, --image and --base-image."
        )
    return backend


def _no_official_image(cell: Cell, services: Services) -> SetupError:
    device = services.machine.device_model(cell.hardware) or cell.hardware
    return SetupError(f"No official image is known for {cell.target} on {device}. Leave out --image.")


def _from_lock(cell: Cell, services: Services, backend: Literal["venv", "docker"]) -> Route:
    preflight = _preflight(cell, services)
    preflight.check_devices(cell.target.versions)
    lock = services.lock(cell)
    notes = preflight.check_devices(lock.versions)
    if backend == "venv":
        if services.machine.is_real and preflight.needs_toolchain(lock.versions):
            found = find_toolchain(host_variables(cell.hardware.kind))
            notes += preflight.check_toolchain(lock.versions, found, None)
        return Route(backend, lock, notes=tuple(notes))
    if cell.base_image:  # It is used as it is.
        return Route(backend, lock, cell.base_image, notes=tuple(notes))
    model = services.machine.device_model(cell.hardware)
    base = services.images.base(cell.target, cell.device, model, lock.python)
    return Route(backend, lock, base, services.images.toolkit(lock.versions, cell.device), tuple(notes))


def _in_official_image(cell: Cell, services: Services, name: str, rule: ImageRule) -> Route:
    cuda = Version(str(rule.cuda)) if rule.cuda else None
    known = {**cell.target.versions, **({"cuda": cuda} if cuda else {})}
    notes = _preflight(cell, services).check_devices(known, official=True)
    return Route("docker", image=name, notes=tuple(notes), cuda=cuda)


def _other_follower(cell: Cell, services: Services) -> str | None:
    """A plugin's image has the engine that the plugin is paired with. Only a checked pairing tells which."""
    versions = cell.target.versions
    for pairing in services.pairings.all:
        leader, follower = versions.get(pairing.leader), versions.get(pairing.follower)
        if leader and follower and pairing.is_checked(leader):
            paired = pairing.version_for(leader)
            if paired and paired != follower:
                return f"has {pairing.follower} {paired}, and the cell needs {pairing.follower}=={follower}"
    return None


def _names_only_engine(cell: Cell, services: Services, rule: ImageRule) -> bool:
    """If the target pins more, that is the likelier cause, and the image would not have it either."""
    engines = {name for item in rule.when for name in item.names}
    followers = {follower for name in engines for follower in services.pairings.followers(name)}
    return set(cell.target.names) <= engines | followers


def _follow(route: Route, cell: Cell, services: Services) -> Placement:
    """Look into the route's image, if the rest depends on it."""
    lock, image, notes, preflight = route.lock, route.image, [*route.notes], _preflight(cell, services)
    if image is None:
        assert lock
        return Placement("venv", lock, lambda: services.venv_backend.open(lock), note=" ".join(notes) or None)
    from harness.sandbox.docker.backend import lock_of

    if lock:
        if preflight.needs_toolchain(lock.versions):
            found = services.docker_backend.base(image).contents.toolchain
            added = {"nvcc": route.toolkit.cuda} if route.toolkit else {}
            notes += preflight.check_toolchain(lock.versions, {**found, **added}, image)
        return Placement(
            "docker",
            lock,
            lambda: services.docker_backend.open_built(lock, cell.device, image, route.toolkit),
            note=" ".join(notes) or None,
        )
    official = services.docker_backend.base(image, with_cann=cell.device == "ascend")
    installed = lock_of(official, str(cell.target))
    needed = [*map(str, cell.target.pins), *cell.environment.add]
    if difference := installed.difference_from(cell.environment.python, needed):
        return _follow(find_route(cell, services, difference), cell, services)
    notes += preflight.check_devices(installed.versions, official=True)
    runtime = services.docker_backend.official_runtime(official)
    note = " ".join(dict.fromkeys(notes)) or None
    return Placement("docker", installed, lambda: nullcontext(runtime), image, note)


def _preflight(cell: Cell, services: Services) -> Preflight:
    return Preflight(cell, services.machine, services.images.runners)
