"""What each node has, what a cell asks of one, and which nodes get the cell. Nothing here talks to Ray."""

import platform
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from harness.sandbox.devices import Inventory, Machine, describe, is_large_enough
from harness.sandbox.leases import host_wide_file
from harness.scenario.format import Hardware
from harness.scenario.planning import HostAddress

RESOURCES = {"cuda": "GPU", "ascend": "NPU"}


def survey(address: str) -> tuple[str, dict[str, Any]]:
    """Runs on the node of this address. Gives its name, and what else `Node` must learn there."""
    machine, leases = Machine(), host_wide_file("host").parent.stat()
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return platform.node(), {
        "inventories": {kind: machine.inventory(kind) for kind in RESOURCES},
        "address": HostAddress(address, _interface_of(address)),
        "machine": f"{boot}-{leases.st_dev}-{leases.st_ino}",
        "architecture": platform.machine(),
    }


def _interface_of(address: str) -> str:
    import psutil  # It comes with the extra `ray`.

    interfaces = psutil.net_if_addrs().items()
    return next((name for name, entries in interfaces if address in (item.address for item in entries)), "")


@dataclass(eq=False)
class Node:
    id: str
    name: str
    resources: Mapping[str, float]
    """As Ray counts them."""
    inventories: Mapping[str, Inventory]
    """As the node's own drivers tell of them, by kind."""
    address: HostAddress = field(default_factory=lambda: HostAddress("", ""))
    machine: str = ""
    """The same for nodes that share their leases."""
    architecture: str = ""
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
            wanted[resource] = self._machine.leased_count(hardware) if alike else offered
        return wanted

    def likeness(self, hardware: Hardware) -> tuple[str, str | None]:
        """The hosts of one cell must not differ in this."""
        return self.architecture, self._machine.device_model(hardware)

    def has_room(self, demand: Mapping[str, int]) -> bool:
        return all(self.taken[name] + count <= self.resources[name] for name, count in demand.items())

    @property
    def load(self) -> float:
        return self.taken["CPU"] / self.resources["CPU"]


Team = Sequence[tuple[Node, Counter[str]]]
"""The node of each host of a cell, with the resources to ask of it."""


def choose_team(nodes: Iterable[Node], hardware: Hardware, environment: object, *, apart: bool) -> Team:
    """Of the nodes with room: those that are idle, that have the environment, that have few devices to block.

    It is empty unless there is a node for every host. With `apart`, no two share a machine.
    """
    fitting = sorted(
        (node for node in nodes if (demand := node.demand(hardware)) and node.has_room(demand)),
        key=lambda node: (
            node.load > 0,
            environment not in node.environments,
            node.load,
            sum(node.resources.get(name, 0) for name in RESOURCES.values()),
        ),
    )
    groups = (group for group in _alike(fitting, hardware, apart=apart) if len(group) >= hardware.hosts)
    # In one order for every run, as the hosts take their leases in it.
    chosen = sorted(next(groups, [])[: hardware.hosts], key=lambda node: (node.machine, node.id))
    return [(node, node.demand(hardware) or Counter()) for node in chosen]


def most_hosts(nodes: Iterable[Node], hardware: Hardware, *, apart: bool) -> int:
    """How many hosts these nodes could give a cell, were they idle."""
    able = (node for node in nodes if node.demand(hardware))
    return max(map(len, _alike(able, hardware, apart=apart)), default=0)


def _alike(nodes: Iterable[Node], hardware: Hardware, *, apart: bool) -> list[list[Node]]:
    groups: dict[object, dict[str, Node]] = defaultdict(dict)
    for node in nodes:
        groups[node.likeness(hardware)].setdefault(node.machine if apart else node.id, node)
    return [list(group.values()) for group in groups.values()]


class ClusterMachine(Machine):
    """The whole cluster, for choosing variants: it holds what its nodes hold."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__()
        self._nodes = nodes

    def why_not_held(self, hardware: Hardware) -> str | None:
        if (most := most_hosts(self._nodes, hardware, apart=hardware.needs_devices)) >= hardware.hosts:
            return None
        if most:
            remedy = "Add nodes" + ", or leave out --ray to emulate the hosts" * (not hardware.needs_devices)
            return f"It needs {hardware}, and the cluster has only {most} that are alike. {remedy}."
        if not hardware.needs_devices:
            return "No node of the cluster offers Ray the resource CPU."
        resource = RESOURCES[hardware.kind]
        offers = dict.fromkeys(
            f"{describe(node.inventories[hardware.kind])}, "
            f"of which Ray counts {node.resources.get(resource, 0):g} as {resource}"
            for node in self._nodes
        )
        return f"It needs {hardware}, and no node of the cluster has that. They have: {'; '.join(offers)}."
