"""The nodes that hold one cell of several hosts. The first runs it, and each other has an actor for it."""

import secrets
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from harness.environment.lock import Lock
from harness.errors import ReproError, SetupError, explain_os_error
from harness.progress import Progress
from harness.run.cell import Cell
from harness.run.cluster.dispatch import HostLostError
from harness.run.cluster.nodes import Team
from harness.run.cluster.tasks import Errand, fields_of
from harness.run.hosts import LocalHost
from harness.run.materials import Materials, snapshot_cell
from harness.run.placement import place
from harness.run.workspace import Seat
from harness.sandbox.job import Runtime
from harness.scenario.planning import HostAddress

_CONNECTING_PATIENCE = 30
_CLOSING_PATIENCE = 120  # It ends the host's processes, and waits for its devices' memory.


def resources_of(demand: Mapping[str, int]) -> dict[str, object]:
    """As the options of a task or an actor."""
    others = {name: count for name, count in demand.items() if name not in ("CPU", "GPU")}
    return {"num_cpus": demand["CPU"], "num_gpus": demand.get("GPU", 0), "resources": others}


@contextmanager
def hold_team(team: Team, errand: Errand) -> Iterator[tuple[Errand, dict[str, object]]]:
    """Hold all the nodes or none. Give the errand for the first, and the options that send it there.

    Ray removes the group and its actors if this process dies.
    """
    group = ray.util.placement_group(
        [dict(demand) for _, demand in team],
        strategy="STRICT_SPREAD",
        bundle_label_selector=[{"ray.io/node-id": node.id} for node, _ in team],
    )

    def in_bundle(number: int) -> dict[str, object]:
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, number)}

    try:
        while not group.wait(1):
            alive = {entry["NodeID"] for entry in ray.nodes() if entry["Alive"]}
            for node in (node for node, _ in team if node.id not in alive):
                node.is_lost = True
                raise SetupError(f"{node.name} died before the cell began")
        members = []
        for number, (node, demand) in enumerate(team[1:], 1):
            actor = ray.remote(_Member).options(**resources_of(demand), **in_bundle(number)).remote(errand)
            members.append(_Proxy(number, node.name, node.address.address, actor))
        nodes = _HeldNodes([node.address for node, _ in team], [node.machine for node, _ in team], members)
        try:
            yield replace(errand, nodes=nodes), {**in_bundle(0), "max_retries": 0}
        except ray.exceptions.RayError as error:
            raise HostLostError(f"host 0 was lost ({type(error).__name__})") from error
        with suppress(ray.exceptions.RayError):  # Or the next cell there removes their folders.
            ray.get([member.ask("leave") for member in members], timeout=_CONNECTING_PATIENCE)
    finally:
        ray.util.remove_placement_group(group)


def _fingerprint(materials: Materials) -> dict[str, str]:
    """What must be the same on all hosts."""
    lock = materials.lock
    return {
        "the architecture": lock.architecture,
        **{name: str(version) for name, version in lock.versions.items()},
        **{f"the revision of {name}": str(model.revision) for name, model in materials.models.items()},
    }


class _Member:
    """The actor. What it holds ends with its process."""

    def __init__(self, errand: Errand) -> None:
        self._errand = errand
        self._stack = ExitStack()
        self._ready: dict[str, tuple[LocalHost, dict[str, str]]] = {}
        self._host: LocalHost

    def call(self, name: str, *arguments: object) -> tuple[object, str | None]:
        """Give the answer, or why there is none."""
        try:
            return getattr(self, name)(*arguments), None
        except ReproError as error:
            return None, str(error)
        except OSError as error:
            return None, explain_os_error(error)

    def prepare(self, fields: Mapping[str, Any], lock: Lock | None) -> dict[str, str]:
        """A slowdown has two targets, which take turns."""
        if (key := str(fields["target"])) not in self._ready:
            stack = self._stack
            cell, services, folder = stack.enter_context(
                replace(self._errand, fields=fields).arrive(Progress())
            )
            services.given_lock = lock
            placement = place(cell, services)
            snapshot = snapshot_cell(cell, services, folder / "results", stack)
            materials = Materials(cell, placement.lock, snapshot, services, stack)
            host = LocalHost(cell, materials, stack.enter_context(placement.open()), services)
            self._ready[key] = host, _fingerprint(materials)
        self._host, fingerprint = self._ready[key]
        return fingerprint

    def open(self, seat: Seat) -> None:
        self._host.open(seat)

    def listen(self, address: str) -> int:
        self._listener = socket.create_server((address, 0))
        return int(self._listener.getsockname()[1])

    def start(self, token: bytes) -> None:
        """Whoever has the link runs the steps, so it takes the token that Ray has carried."""
        deadline = time.monotonic() + _CONNECTING_PATIENCE
        with self._listener as listener:
            while (left := deadline - time.monotonic()) > 0:
                listener.settimeout(left)
                with listener.accept()[0] as link:
                    link.settimeout(1)
                    said = b""
                    with suppress(OSError):
                        said = link.recv(len(token), socket.MSG_WAITALL)
                    if secrets.compare_digest(said, token):
                        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                        self._host.attach((), [link])
                        return
        raise SetupError("The first host did not connect. Let the nodes reach each other on every TCP port.")

    def close(self) -> list[str]:
        return self._host.close()

    def leave(self) -> None:
        self._stack.close()


@dataclass(frozen=True)
class _Proxy:
    """The first node's side of an actor."""

    number: int
    name: str
    address: str
    actor: Any

    def ask(self, name: str, *arguments: object) -> Any:
        return self.actor.call.remote(name, *arguments)

    def answer(self, question: Any, patience: float | None = None) -> Any:
        try:
            value, refusal = ray.get(question, timeout=patience)
        except ray.exceptions.RayError as error:
            raise SetupError(
                f"Host {self.number} was lost, on the node {self.name} ({type(error).__name__}). "
                "Mend it, and run again."
            ) from error
        if refusal:
            raise SetupError(f"On host {self.number}, the node {self.name}: {refusal}")
        return value

    def open(self, seat: Seat) -> list[Path]:
        self.answer(self.ask("open", seat))
        return []

    def start(self, others: Sequence[Path]) -> socket.socket:
        port, token = self.answer(self.ask("listen", self.address)), secrets.token_bytes(32)
        with ExitStack() as failing:
            try:
                link = failing.enter_context(
                    socket.create_connection((self.address, port), _CONNECTING_PATIENCE)
                )
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                link.sendall(token)
            except OSError as error:
                raise SetupError(
                    f"Host {self.number}, the node {self.name}, cannot be reached at {self.address}:{port} "
                    f"({error}). Let the nodes reach each other on every TCP port."
                ) from error
            self.answer(self.ask("start", token))
            failing.pop_all()
        return link

    def close(self) -> list[str]:
        return list(self.answer(self.ask("close"), _CLOSING_PATIENCE))


@dataclass(frozen=True)
class _HeldNodes:
    addresses: Sequence[HostAddress]
    machines: Sequence[str]
    members: Sequence[_Proxy]

    def prepare(self, cell: Cell, materials: Materials, runtime: Runtime) -> Sequence[_Proxy]:
        # A commit's lock names files of this node, and an official image's only lists what it holds.
        travels = not cell.target.unreleased and any(package.hashes for package in materials.lock.packages)
        fields = fields_of(replace(cell, backend="docker" if runtime.image else "venv"))
        asked = [
            member.ask("prepare", fields, materials.lock if travels else None) for member in self.members
        ]
        ours = _fingerprint(materials)
        for member, question in zip(self.members, asked, strict=True):
            theirs = member.answer(question)
            for name in (name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)):
                raise SetupError(
                    f"The hosts differ in {name}: {ours.get(name)} on host 0, and {theirs.get(name)} on "
                    f"the node {member.name}. Give the nodes the same index, images and models."
                )
        return self.members
