"""Set a cell up for one run of the driver: its leases, its folders, its ports and its plan."""

import itertools
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import emulator
from harness.files import owned_folder
from harness.run.cell import Cell
from harness.run.hub_names import lay_out_hub
from harness.run.materials import Materials
from harness.run.services import Services
from harness.run.variables import cell_variables, driver_steps
from harness.sandbox.job import Job, Runtime
from harness.scenario.plan import Plan

_LONGEST_TEMPORARY_ROOT = 12  # Engines put Unix sockets deep under TMPDIR, and such a path ends at 107 bytes.


@dataclass(frozen=True)
class Workspace:
    job: Job
    plan: Plan
    variables: dict[str, str]
    """What every step starts from."""
    device_numbers: list[int]


@contextmanager
def open_workspace(
    cell: Cell, materials: Materials, runtime: Runtime, services: Services
) -> Iterator[Workspace]:
    network, versions = bool(cell.environment.network), materials.lock.versions
    on_host_network = network or runtime.isolation_warning is not None
    with ExitStack() as stack:
        stack.enter_context(
            services.leases.host(alone=on_host_network or bool(cell.scenario.document.slowdown))
        )
        devices = stack.enter_context(services.leases.devices(cell.hardware))
        needed = services.recipes.memory_gb(versions, cell.device) * cell.hardware.count
        stack.enter_context(services.leases.memory(cell.environment.memory_gb or needed))
        temporary = stack.enter_context(owned_folder(_temporary_root(), "repro-"))
        if cell.confined:  # The folder that keeps other users out must not be the steps' to open.
            (temporary := temporary / "t").mkdir()
        job = Job(
            folder=stack.enter_context(owned_folder(services.scratch, "cell-")),
            temporary=temporary,
            read_only=[*materials.folders, *([emulator.toolkit()] if cell.hardware.emulated else [])],
            network=network,
            devices=devices,
            confined=cell.confined,
            hidden=[cell.scenario.folder, *materials.hidden],
        )
        shutil.copytree(materials.snapshot, job.scratch, symlinks=True)
        with ExitStack() as reservations:
            ports = _free_ports(reservations) if on_host_network else itertools.count(8000)
            plan = materials.plan(cell, ports, lambda path: _shell_safe(path, job.temporary))
        lay_out_hub(plan.hub, job.home)
        numbers = runtime.device_numbers(devices) or list(range(cell.hardware.count))
        variables = {
            **cell_variables(job, cell.hardware, numbers, runtime.variables(devices)),
            **services.recipes.variables(versions, cell.device),
        }
        job = replace(job, steps=driver_steps(plan, variables, cell.hardware, numbers))
        yield Workspace(job, plan, variables, numbers)


def _temporary_root() -> Path:
    chosen = tempfile.gettempdir()
    fits = len(chosen) <= _LONGEST_TEMPORARY_ROOT and shlex.quote(chosen) == chosen
    return Path(chosen if fits else "/tmp").resolve()


def _free_ports(reservations: ExitStack) -> Iterator[int]:
    while True:
        listener = reservations.enter_context(socket.socket())  # Held, so that no port comes twice.
        listener.bind(("", 0))
        yield listener.getsockname()[1]


def _shell_safe(path: Path, aliases: Path) -> str:
    """Spell a path as one word to the shell, and the same word in JSON: through a link if need be."""
    if shlex.quote(str(path)) == str(path):
        return str(path)
    for number in itertools.count():
        alias = aliases / f"path-{number}"
        if not alias.is_symlink():
            alias.symlink_to(path)
        if alias.readlink() == path:
            break
    return str(alias)
