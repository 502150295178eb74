"""Decide where a cell runs: in a venv, in an image of ours, or in the engine's official image."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

from harness.environment.lock import Lock
from harness.environment.resolver import today
from harness.errors import SetupError
from harness.run.cell import Cell
from harness.run.services import Services
from harness.sandbox.job import Runtime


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
    """Find the cell's lock. Nothing is built, though an official image is pulled to see what it holds."""
    if cell.confined and choose_backend(cell, services) == "docker":
        raise SetupError(
            "A confined cell cannot run in Docker. Leave out --backend, --image and --base-image."
        )
    if cell.confined and (refusal := services.why_not_confined()):
        raise SetupError(refusal)
    model = services.machine.device_model(cell.hardware)
    cell = services.with_version(cell)
    # An official image has neither a patch, nor what lets the debugger into its processes.
    needs_ours = cell.target.unreleased or cell.changes.patch or (cell.attendance and cell.attendance.debug)
    official = None if needs_ours else services.images.official(cell.target, cell.device, model)
    name, rule = official or (None, None)
    backend, note = choose_backend(cell, services), None
    # `latest` takes today's dependencies. Where there can be no lock, the image is as near as they come.
    day = cell.environment.as_of
    is_dated = day and not (rule and rule.no_lock and day >= today())
    by_default = rule and rule.default and not (cell.image or cell.base_image or is_dated)
    if backend == "docker" and (cell.image == "official" or by_default):
        if name is None:
            raise SetupError(
                f"No official image is known for {cell.target} on {cell.hardware}. Leave out --image."
            )
        if day := cell.scenario.environment(cell.variant).as_of:
            raise SetupError(
                f"The scenario needs dependencies as of {day}, and an official image has its own. "
                "Pass --image built."
            )
        placement = _in_official_image(cell, name, services)
        # An image's tag names one package. A verdict on other versions than the target's would be wrong.
        needed = [*map(str, cell.target.pins), *cell.environment.add]
        if not (difference := placement.lock.difference_from(cell.environment.python, needed)):
            return placement
        note = f"The official image {name} {difference}."
        if cell.image == "official":
            raise SetupError(f"{note} Pass --image built, or change the target.")
        if rule and rule.no_lock:
            raise SetupError(f"{rule.no_lock} {note}")
        note += " An image was built from the lock instead."
    if rule and rule.no_lock:
        undated = ", with no as-of day" * bool(is_dated)
        raise SetupError(f"{rule.no_lock} Run it with Docker, in the official image {name}{undated}.")
    lock = services.lock(cell)
    if backend == "venv":
        return Placement(backend, lock, lambda: services.venv_backend.open(lock))
    base = cell.base_image or services.images.base(cell.target, cell.device, model, lock.python)
    return Placement(
        backend, lock, lambda: services.docker_backend.open_built(lock, cell.device, base), note=note
    )


def _in_official_image(cell: Cell, name: str, services: Services) -> Placement:
    from harness.sandbox.docker.backend import lock_of

    official = services.docker_backend.base(name, with_cann=cell.device == "ascend")
    runtime = services.docker_backend.official_runtime(official)
    return Placement("docker", lock_of(official, str(cell.target)), lambda: nullcontext(runtime), name)
