"""Hand cells to nodes as they have room, and hand a cell on when its node fails.

Ray is not left to queue them: it would wait for ever for a node that does not exist, knows nothing of device
memory, and cannot know which node has an environment already.
"""

import copy
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.errors import SetupError, explain_os_error
from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.cluster.nodes import Node, Team, choose_team, most_hosts
from harness.run.pipeline import run_cell
from harness.run.resume import EarlierResults
from harness.run.schedule import Finishing, environment_of, run_order
from harness.run.services import Services
from harness.run.workspace import uses_machines_network
from harness.sandbox.devices import Machine
from harness.scenario.format import Hardware

_MOST_TRIES = 3
_SECONDS_BETWEEN_ROLL_CALLS = 1


class HostLostError(SetupError):
    """A cell of several hosts lost one while it ran. It is not handed on."""


class Nodes(Protocol):
    nodes: list[Node]

    def refresh(self) -> None: ...


class Sender(Protocol):
    def run(self, cell: Cell, team: Team, notes: Sequence[str]) -> StoredResult: ...


@dataclass(eq=False)
class _Ticket:
    index: int
    cell: Cell
    failed_on: list[Node] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    has_lost_a_host: bool = False

    def can_run_on(self, nodes: Iterable[Node]) -> bool:
        hardware = self.cell.hardware
        return most_hosts(nodes, hardware, apart=uses_machines_network(self.cell)) >= hardware.hosts


_Return = tuple[_Ticket, Team, StoredResult | BaseException]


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
        # Cells on real devices or on several hosts go first, before others fill the nodes that they need.
        needs = [(not cell.hardware.needs_devices, -cell.hardware.hosts) for cell in cells]
        for index in sorted(run_order(cells), key=needs.__getitem__):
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
        untried = [node for node in able if node not in ticket.failed_on]
        return untried if ticket.can_run_on(untried) else able

    def _give_up_on_stranded(self) -> Iterator[tuple[int, StoredResult]]:
        for ticket in list(self._waiting):
            hardware = ticket.cell.hardware
            if ticket.has_lost_a_host:
                reason = "The other hosts were stopped."
            elif len(ticket.failures) >= _MOST_TRIES:
                reason = f"It was tried {_MOST_TRIES} times."
            elif not ticket.can_run_on(self._candidates(ticket)):
                reason = f"No node that has {hardware} is left."
                if hardware.hosts > 1:
                    reason = f"It needs {hardware}, and too few machines are left."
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
            apart = uses_machines_network(ticket.cell)
            if team := choose_team(self._candidates(ticket), hardware, environment, apart=apart):
                self._waiting.remove(ticket)
                self._under_way += 1
                for node, demand in team:
                    node.taken += demand
                    node.environments.add(environment)
                threading.Thread(target=self._send, args=[ticket, team, total], daemon=True).start()

    def _send(self, ticket: _Ticket, team: Team, total: int) -> None:
        cell, names = ticket.cell, " and ".join(node.name for node, _ in team)
        outcome: StoredResult | BaseException
        try:
            with self._services.progress.cell(f"{ticket.index + 1}/{total}", f"{cell}, on {names}"):
                outcome = self._sender.run(cell, team, ticket.failures)
        except BaseException as error:
            outcome = error
        self._returns.put((ticket, team, outcome))

    def _await_return(self) -> Iterator[tuple[int, StoredResult]]:
        try:
            ticket, team, outcome = self._returns.get(timeout=_SECONDS_BETWEEN_ROLL_CALLS)
        except queue.Empty:
            return
        self._under_way -= 1
        for node, demand in team:
            node.taken -= demand
        if isinstance(outcome, StoredResult):
            yield ticket.index, outcome
        elif isinstance(outcome, Exception):
            why = explain_os_error(outcome) if isinstance(outcome, OSError) else str(outcome) or repr(outcome)
            ticket.failed_on.append(node := team[0][0])
            ticket.has_lost_a_host = isinstance(outcome, HostLostError)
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
