"""What each node has, what a cell asks of one, and which node gets the cell. Nothing here talks to Ray."""

import platform
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from harness.hardware import Machine
from harness.hardware.devices import Inventory
from harness.hardware.machine import describe, is_large_enough
from harness.scenario import Hardware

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
