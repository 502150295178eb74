"""Set a cell up for one run of the driver: its leases, its folders, its ports and its plan."""

import itertools
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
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
from harness.scenario.planning import HostAddress, own_network

_ALIASES = "/tmp/repro-paths"  # Each of several hosts has a /tmp of its own.
_LONGEST_TEMPORARY_ROOT = 12  # Engines put Unix sockets deep under TMPDIR, and such a path ends at 107 bytes.


@dataclass(frozen=True)
class Seat:
    """One host's place in its cell."""

    number: int = 0
    hosts: Sequence[HostAddress] = ()
    """Empty in a cell of one host."""
    leases_for: int = 1
    """Of hosts that share a machine, the first takes its memory for all. Or each could wait for another."""
    ports: Sequence[int] = ()
    """Those that the first host has chosen."""


@dataclass(frozen=True)
class Workspace:
    job: Job
    plan: Plan
    variables: dict[str, str]
    """What every step starts from."""
    device_numbers: list[int]
    ports: Sequence[int] = ()
    """The free ports that the plan took."""
    aliases: Mapping[str, Path] = field(default_factory=dict)
    """In a cell of several hosts: the links that the plan names in place of models and sources."""


def uses_machines_network(cell: Cell) -> bool:
    """Real devices on several hosts need the real network between them."""
    return bool(cell.environment.network) or (cell.hardware.needs_devices and cell.hardware.hosts > 1)


@contextmanager
def open_workspace(
    cell: Cell, materials: Materials, runtime: Runtime, services: Services, seat: Seat | None = None
) -> Iterator[Workspace]:
    seat, versions = seat or Seat(), materials.lock.versions
    on_host_network = uses_machines_network(cell) or runtime.isolation_warning is not None
    with ExitStack() as stack:
        if seat.leases_for:
            alone = on_host_network or bool(cell.scenario.document.slowdown)
            stack.enter_context(services.leases.host(alone=alone))
        devices = stack.enter_context(services.leases.devices(cell.hardware.of_one_host))
        needed = services.recipes.memory_gb(versions, cell.device) * cell.hardware.count
        stack.enter_context(services.leases.memory((cell.environment.memory_gb or needed) * seat.leases_for))
        temporary = stack.enter_context(owned_folder(_temporary_root(), "repro-"))
        if cell.confined:  # The folder that keeps other users out must not be the steps' to open.
            (temporary := temporary / "t").mkdir()
        job = Job(
            folder=stack.enter_context(owned_folder(services.scratch, "cell-")),
            temporary=temporary,
            read_only=[*materials.folders, *([emulator.toolkit()] if cell.hardware.emulated else [])],
            network=bool(cell.environment.network),
            devices=devices,
            confined=cell.confined,
            hidden=[cell.scenario.folder, *materials.hidden],
        )
        shutil.copytree(materials.snapshot, job.scratch, symlinks=True)
        aliases: dict[Path, str] = {}

        def spell(path: Path) -> str:
            """Engines compare their models' paths between hosts, whose caches may lie anywhere."""
            if seat.hosts:
                return aliases.setdefault(path, f"{_ALIASES}/{len(aliases)}")
            return _shell_safe(path, job.temporary)

        taken: list[int] = []
        with ExitStack() as reservations:
            ports = _free_ports(reservations) if on_host_network else itertools.count(8000)
            plan = materials.plan(cell, _noting(itertools.chain(seat.ports, ports), taken), spell, seat.hosts)
        lay_out_hub(plan.hub, job.home)
        numbers = runtime.device_numbers(devices)[: cell.hardware.count] or list(range(cell.hardware.count))
        variables = {
            **cell_variables(job, cell.hardware, numbers, runtime.variables(devices)),
            **_for_seat(services.recipes.variables(versions, cell.device), seat, is_shared=on_host_network),
        }
        steps = driver_steps(plan, variables, cell.hardware.of_one_host, numbers)
        job = replace(job, steps=steps, network=uses_machines_network(cell))
        yield Workspace(
            job, plan, variables, numbers, taken, {alias: path for path, alias in aliases.items()}
        )


def _for_seat(variables: Mapping[str, str], seat: Seat, *, is_shared: bool) -> dict[str, str]:
    """Recipes keep an engine on loopback, where no other host would find it.

    A real host may have several networks, so there they name the cluster's. Elsewhere the engine finds it.
    """
    if not seat.hosts:
        return dict(variables)
    (loopback,), host = own_network(1), seat.hosts[seat.number]
    real = {loopback.address: host.address, loopback.interface: host.interface}
    kept = {
        name: real.get(value, value)
        for name, value in variables.items()
        if value not in real or (is_shared and real[value])
    }
    return {**kept, "REPRO_HOST": str(seat.number)}


def _noting(ports: Iterator[int], taken: list[int]) -> Iterator[int]:
    for port in ports:
        taken.append(port)
        yield port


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
