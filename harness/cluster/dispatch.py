"""Hand cells to nodes as they have room, and hand a cell on when its node fails.

Ray is not left to queue them: it would wait for ever for a node that does not exist, knows nothing of
device memory, and cannot know which node has an environment already.
"""

import copy
import queue
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.cluster.nodes import Node, choose_node
from harness.errors import SetupError, explain_os_error
from harness.hardware import Machine
from harness.results import ResultStore, StoredResult
from harness.run import Bench, Cell, Earlier, run_cell
from harness.run.schedule import Finishing, environment_of, run_order
from harness.scenario import Hardware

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
        self, roster: Nodes, sender: Sender, bench: Bench, store: ResultStore, earlier: Earlier
    ) -> None:
        """`bench` has the cluster, as it was at the start, for its machine."""
        self._roster = roster
        self._sender = sender
        self._bench = bench
        self._store = store
        self._earlier = earlier
        self._waiting: list[_Ticket] = []
        self._under_way = 0
        self._returns: queue.SimpleQueue[_Return] = queue.SimpleQueue()

    def run(self, cells: Sequence[Cell], most: int | None) -> Finishing:
        # Cells on real devices go first, before others fill the few nodes that can hold them.
        for index in sorted(run_order(cells), key=lambda index: not cells[index].hardware.needs_devices):
            cell = cells[index]
            if cell.ruled_out or self._bench.machine.why_not_held(cell.hardware):
                yield index, run_cell(cell, self._bench, self._store, earlier=self._earlier)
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
            bench = copy.copy(self._bench)
            bench.machine = _Lost(
                " ".join([*ticket.failures, reason, "Mend the cluster, and pass --resume."])
            )
            yield ticket.index, run_cell(ticket.cell, bench, self._store)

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
            with self._bench.progress.cell(f"{ticket.index + 1}/{total}", f"{cell}, on {node.name}"):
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
            self._bench.progress.warn(f"{ticket.cell}: {ticket.failures[-1]}")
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
