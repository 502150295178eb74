"""Decide which node runs which cell."""

import copy
import platform
import queue
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol

from harness.errors import SetupError, explain_os_error
from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.pipeline import run_cell
from harness.run.resume import EarlierResults
from harness.run.schedule import Finishing, environment_of, run_order
from harness.run.services import Services
from harness.sandbox.devices import Inventory, Machine, describe, is_large_enough
from harness.scenario.format import Hardware

# What each node has, what a cell asks of one, and which node gets the cell. Nothing here talks to Ray.

RESOURCES = {"cuda": "GPU", "ascend": "NPU"}


def survey() -> tuple[str, dict[str, Inventory]]:
    """Runs on a node, and gives its name and its devices."""
    machine = Machine()
    return platform.node(), {kind: machine.inventory(kind) for kind in RESOURCES}


@dataclass(eq=False)
class Node:
    id: str
    name: str
    resources: Mapping[str, float]
    """As Ray counts them."""
    inventories: Mapping[str, Inventory]
    """As the node's own drivers tell of them, by kind."""
    taken: Counter[str] = field(default_factory=Counter)
    environments: set[object] = field(default_factory=set)
    """Those that cells of this run have used on it."""
    is_lost: bool = False
    """Ray's list of nodes learns of a death later than the node's tasks do."""

    @cached_property
    def _machine(self) -> Machine:
        return Machine({kind: partial(self.inventories.__getitem__, kind) for kind in RESOURCES})

    def demand(self, hardware: Hardware) -> Counter[str] | None:
        """The resources to ask for, or None if this node can never hold the variant."""
        cpus = int(self.resources.get("CPU", 0))
        if not cpus:
            return None
        wanted = Counter(CPU=min(hardware.count, cpus))
        if hardware.needs_devices:
            resource, model = RESOURCES[hardware.kind], self._machine.device_model(hardware)
            offered = int(self.resources.get(resource, 0))
            if model is None or offered < hardware.count:
                return None
            # To Ray all devices are alike. Where they are not, only all of them include the right ones.
            devices = self.inventories[hardware.kind].devices
            alike = all(item.model == model and is_large_enough(item, hardware) for item in devices)
            wanted[resource] = hardware.count if alike else offered
        return wanted

    def has_room(self, demand: Mapping[str, int]) -> bool:
        return all(self.taken[name] + count <= self.resources[name] for name, count in demand.items())

    @property
    def load(self) -> float:
        return self.taken["CPU"] / self.resources["CPU"]


def choose_node(nodes: Iterable[Node], hardware: Hardware, environment: object) -> Node | None:
    """Of the nodes with room: one that is idle, that has the environment, that has few devices to block."""
    fitting = (node for node in nodes if (demand := node.demand(hardware)) and node.has_room(demand))
    return min(
        fitting,
        key=lambda node: (
            node.load > 0,
            environment not in node.environments,
            node.load,
            sum(node.resources.get(name, 0) for name in RESOURCES.values()),
        ),
        default=None,
    )


class ClusterMachine(Machine):
    """The whole cluster, for choosing variants: it holds what any one of its nodes holds."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__()
        self._nodes = nodes

    def why_not_held(self, hardware: Hardware) -> str | None:
        if any(node.demand(hardware) for node in self._nodes):
            return None
        if not hardware.needs_devices:
            return "No node of the cluster offers Ray the resource CPU."
        resource = RESOURCES[hardware.kind]
        offers = dict.fromkeys(
            f"{describe(node.inventories[hardware.kind])}, "
            f"of which Ray counts {node.resources.get(resource, 0):g} as {resource}"
            for node in self._nodes
        )
        return f"It needs {hardware}, and no node of the cluster has that. They have: {'; '.join(offers)}."


# Hand cells to nodes as they have room, and hand a cell on when its node fails. Ray is not left to queue
# them: it would wait for ever for a node that does not exist, knows nothing of device memory, and cannot know
# which node has an environment already.

_MOST_TRIES = 3
_SECONDS_BETWEEN_ROLL_CALLS = 1


class Nodes(Protocol):
    nodes: list[Node]

    def refresh(self) -> None: ...


class Sender(Protocol):
    def run(
        self, cell: Cell, node: Node, demand: Mapping[str, int], notes: Sequence[str]
    ) -> StoredResult: ...


@dataclass(eq=False)
class _Ticket:
    index: int
    cell: Cell
    failed_on: list[Node] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


_Return = tuple[_Ticket, Node, Counter[str], StoredResult | BaseException]


class Dispatch:
    def __init__(
        self, roster: Nodes, sender: Sender, services: Services, store: ResultStore, earlier: EarlierResults
    ) -> None:
        """`services` has the cluster, as it was at the start, for its machine."""
        self._roster = roster
        self._sender = sender
        self._services = services
        self._store = store
        self._earlier = earlier
        self._waiting: list[_Ticket] = []
        self._under_way = 0
        self._returns: queue.SimpleQueue[_Return] = queue.SimpleQueue()

    def run(self, cells: Sequence[Cell], most: int | None) -> Finishing:
        # Cells on real devices go first, before others fill the few nodes that can hold them.
        for index in sorted(run_order(cells), key=lambda index: not cells[index].hardware.needs_devices):
            cell = cells[index]
            if cell.ruled_out or self._services.machine.why_not_held(cell.hardware):
                yield index, run_cell(cell, self._services, self._store, earlier=self._earlier)
            else:
                self._waiting.append(_Ticket(index, cell))
        while self._waiting or self._under_way:
            self._roster.refresh()
            yield from self._give_up_on_stranded()
            self._send_what_fits(most or len(cells), len(cells))
            if self._under_way:
                yield from self._await_return()

    def _candidates(self, ticket: _Ticket) -> list[Node]:
        """A node where the cell has failed gets it again only if no other could hold it."""
        able = [node for node in self._roster.nodes if node.demand(ticket.cell.hardware) and not node.is_lost]
        return [node for node in able if node not in ticket.failed_on] or able

    def _give_up_on_stranded(self) -> Iterator[tuple[int, StoredResult]]:
        for ticket in list(self._waiting):
            if len(ticket.failures) >= _MOST_TRIES:
                reason = f"It was tried {_MOST_TRIES} times."
            elif not self._candidates(ticket):
                reason = f"No node that has {ticket.cell.hardware} is left."
            else:
                continue
            self._waiting.remove(ticket)
            services = copy.copy(self._services)
            services.machine = _Lost(
                " ".join([*ticket.failures, reason, "Mend the cluster, and pass --resume."])
            )
            yield ticket.index, run_cell(ticket.cell, services, self._store)

    def _send_what_fits(self, most: int, total: int) -> None:
        for ticket in list(self._waiting):
            if self._under_way >= most or all(node.load >= 1 for node in self._roster.nodes):
                return
            hardware, environment = ticket.cell.hardware, environment_of(ticket.cell)
            node = choose_node(self._candidates(ticket), hardware, environment)
            if node and (demand := node.demand(hardware)):
                self._waiting.remove(ticket)
                self._under_way += 1
                node.taken += demand
                node.environments.add(environment)
                threading.Thread(target=self._send, args=[ticket, node, demand, total], daemon=True).start()

    def _send(self, ticket: _Ticket, node: Node, demand: Counter[str], total: int) -> None:
        cell = ticket.cell
        outcome: StoredResult | BaseException
        try:
            with self._services.progress.cell(f"{ticket.index + 1}/{total}", f"{cell}, on {node.name}"):
                outcome = self._sender.run(cell, node, demand, ticket.failures)
        except BaseException as error:
            outcome = error
        self._returns.put((ticket, node, demand, outcome))

    def _await_return(self) -> Iterator[tuple[int, StoredResult]]:
        try:
            ticket, node, demand, outcome = self._returns.get(timeout=_SECONDS_BETWEEN_ROLL_CALLS)
        except queue.Empty:
            return
        self._under_way -= 1
        node.taken -= demand
        if isinstance(outcome, StoredResult):
            yield ticket.index, outcome
        elif isinstance(outcome, Exception):
            why = explain_os_error(outcome) if isinstance(outcome, OSError) else str(outcome) or repr(outcome)
            ticket.failed_on.append(node)
            ticket.failures.append(f"No result came back from the node {node.name}: {why.rstrip('.')}.")
            self._services.progress.warn(f"{ticket.cell}: {ticket.failures[-1]}")
            self._waiting.insert(0, ticket)
        else:
            raise outcome


class _Lost(Machine):
    """Stands for nodes that failed. That is an error: as a skip, a dying cluster could pass for sound."""

    def __init__(self, reason: str) -> None:
        super().__init__()
        self._reason = reason

    def why_not_held(self, hardware: Hardware) -> str | None:
        raise SetupError(self._reason)
