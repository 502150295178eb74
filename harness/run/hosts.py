"""Set up all the hosts of a cell, and start a driver on each. harness/driver/crew.py is their side of it."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from harness import emulator
from harness.errors import SetupError
from harness.run.cell import Cell
from harness.run.follow import MEMORY_KILL
from harness.run.materials import Materials
from harness.run.services import Services
from harness.run.shell import accept
from harness.run.workspace import Seat, Workspace, open_workspace, uses_machines_network
from harness.sandbox.job import Driver, Job, Runtime
from harness.scenario.planning import HostAddress, own_network


class OtherHost(Protocol):
    """Any host of a cell but the first. Each call raises SetupError if the host is lost."""

    def open(self, seat: Seat) -> list[Path]:
        """Take its leases. Give its folders, if they are on this machine."""

    def start(self, others: Sequence[Path]) -> socket.socket:
        """Start its driver, out of sight of these folders. Give our end of the link to it."""

    def close(self) -> list[str]:
        """End it, and give up its leases. Say what went wrong with the host itself."""


class Nodes(Protocol):
    """The nodes of a cluster that are held for a cell. This process is on the first."""

    @property
    def addresses(self) -> Sequence[HostAddress]: ...

    @property
    def machines(self) -> Sequence[str]:
        """Nodes that share a machine's leases have the same name here."""

    def prepare(self, cell: Cell, materials: Materials, runtime: Runtime) -> Sequence[OtherHost]:
        """Give the other nodes, once they have the same environment and models."""


class LocalHost:
    """One host of a cell, on this machine."""

    def __init__(self, cell: Cell, materials: Materials, runtime: Runtime, services: Services) -> None:
        self._parts = cell, materials, runtime, services
        self._runtime = runtime
        self._services = services
        self._held = ExitStack()
        self._running = ExitStack()
        self._driver: Driver | None = None
        self._seat = Seat()
        self.workspace: Workspace
        self._job: Job | None = None

    def open(self, seat: Seat) -> list[Path]:
        if seat.hosts:
            _check_sandbox(self._parts[0], self._runtime)
        self._seat, self.workspace = seat, self._held.enter_context(open_workspace(*self._parts, seat))
        self._job = job = self.workspace.job
        return [job.folder, job.temporary]

    def start(self, others: Sequence[Path]) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self.attach(others, [theirs])
        return ours

    def attach(self, others: Sequence[Path], links: Sequence[socket.socket]) -> Driver:
        """Start the driver, and hand it its ends of the links."""
        job, seat = self.workspace.job, self._seat
        path = job.temporary / "hosts"
        facts = {
            "number": seat.number,
            "addresses": [host.address for host in seat.hosts],
            "interface": seat.hosts[seat.number].interface,
            "others": [folder for folder in others if folder not in (job.folder, job.temporary)],
            "aliases": self.workspace.aliases,
            "journal": job.notes / emulator.JOURNAL_NAME,
            "socket": path,
        }
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            self._driver = self._running.enter_context(self._runtime.start(replace(job, among_hosts=facts)))
            with accept(listener, self._driver) as connection:
                for link in links:
                    socket.send_fds(connection, [b"\0"], [link.fileno()])
        path.unlink()
        return self._driver

    def stop(self) -> None:
        self._running.close()

    def troubles(self) -> list[str]:
        faults = self._services.leases.faults(self._job.devices) if self._job else []
        return [f"After the cell, {fault}. Have it mended." for fault in faults]

    def release(self) -> None:
        with self._held:
            self.stop()

    def close(self) -> list[str]:
        with self._held:
            self.stop()
            killed = bool(self._driver and self._driver.memory_kills())
            return [*[MEMORY_KILL] * killed, *self.troubles()]


@dataclass
class Hosts:
    first: LocalHost
    others: list[OtherHost]
    folders: list[Path]

    @contextmanager
    def start(self) -> Iterator[Driver]:
        """Give the first host's driver. The others end with it."""
        with ExitStack() as ours:
            links = [ours.enter_context(other.start(self.folders)) for other in self.others]
            driver = self.first.attach(self.folders, links)
        try:
            yield driver
        finally:
            self.first.stop()

    def troubles(self) -> list[str]:
        """Call it once the steps have ended."""
        troubles = self.first.troubles()
        for number, other in enumerate(self.others, 1):
            try:
                troubles += [f"On host {number}: {trouble}" for trouble in other.close()]
            except SetupError as error:
                troubles.append(str(error))
        self.others = []
        return troubles


@contextmanager
def open_hosts(cell: Cell, materials: Materials, runtime: Runtime, services: Services) -> Iterator[Hosts]:
    """Leases are taken in the hosts' order. A cluster gives nodes in one order, so no two cells deadlock."""
    count, nodes = cell.hardware.hosts, services.nodes
    others: list[OtherHost]
    if count > 1 and cell.attendance:
        raise SetupError("--debug and --hold need a cell of one host. Leave them out, and read the logs.")
    if count > 1 and nodes:
        others, machines = list(nodes.prepare(cell, materials, runtime)), list(nodes.machines)
    elif count > 1 and uses_machines_network(cell):
        raise SetupError(
            "Hosts on one machine have a network of their own, which leads nowhere else. "
            "Leave out `network = true`, or run the cell on a cluster, with --ray."
        )
    else:
        others, machines = (
            [LocalHost(cell, materials, runtime, services) for _ in range(1, count)],
            [""] * count,
        )
    addresses = nodes.addresses if nodes and uses_machines_network(cell) else own_network(count)

    def seat(number: int, ports: Sequence[int] = ()) -> Seat:
        is_first_there = machines.index(machines[number]) == number
        return Seat(
            number, addresses if others else (), machines.count(machines[number]) * is_first_there, ports
        )

    hosts = Hosts(LocalHost(cell, materials, runtime, services), others, [])
    with ExitStack() as stack:
        stack.callback(hosts.first.release)
        stack.callback(_close_all, hosts)
        hosts.folders += hosts.first.open(seat(0))
        for number, other in enumerate(others, 1):
            hosts.folders += other.open(seat(number, hosts.first.workspace.ports))
        yield hosts


def _close_all(hosts: Hosts) -> None:
    for other in hosts.others:
        with suppress(SetupError):
            other.close()


def _check_sandbox(cell: Cell, runtime: Runtime) -> None:
    if runtime.isolation_warning:
        raise SetupError(
            "A cell of several hosts needs namespaces, and this machine refuses them. See `repro doctor`."
        )
    if runtime.image and not uses_machines_network(cell):
        raise SetupError("Hosts cannot be emulated in Docker. Leave out --backend, --image and --base-image.")
