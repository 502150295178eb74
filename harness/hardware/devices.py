"""Real devices, whoever made them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.progress import format_bytes
from harness.settings import gigabytes_from

VISIBILITY_VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "ascend": "ASCEND_RT_VISIBLE_DEVICES"}

# What a device uses with nothing on it: an idle 910B shows 3.4 GB, and NVML counts the driver's reserve.
_IDLE_BYTES = {"cuda": 1.5e9, "ascend": 4.5e9}


@dataclass(frozen=True)
class Device:
    kind: str
    id: str
    """The same for every process on the host: a GPU's UUID, or an NPU's name under /dev."""
    number: int
    """What the visibility variable calls it on this host."""
    model: str
    memory: int
    used: int
    fault: str | None = None
    is_split: bool = False
    """By MIG. That is how the machine is set up, so it counts as not having the device."""

    @property
    def trouble(self) -> str | None:
        """Why it must not be leased out now."""
        if self.fault:
            return f"{self} is unhealthy ({self.fault})"
        if self.used > _idle_bytes(self.kind):
            return f"{self} has {format_bytes(self.used)} of memory in use"
        return None

    def __str__(self) -> str:
        return f"{self.model} number {self.number}"


@dataclass(frozen=True)
class Inventory:
    """The visible devices of one kind."""

    devices: tuple[Device, ...] = ()
    remark: str | None = None
    """Why there are none, or fewer than the host has."""


Discover = Callable[[], Inventory]


def visible_only(kind: str, devices: Sequence[Device]) -> Inventory:
    """Apply the visibility variable. As in CUDA, the list ends at the first entry that names no device."""
    variable = VISIBILITY_VARIABLES[kind]
    if variable not in os.environ:
        return Inventory(tuple(devices))
    visible = set()
    for entry in map(str.strip, os.environ[variable].split(",")):
        named = [
            device
            for device in devices
            if entry == str(device.number) or (entry.startswith("GPU-") and device.id.startswith(entry))
        ]
        if len(named) != 1:
            break
        visible.add(named[0])
    hidden = len(devices) - len(visible)
    remark = f"{variable} hides {hidden} of {len(devices)}" if hidden else None
    return Inventory(tuple(device for device in devices if device in visible), remark)


def _idle_bytes(kind: str) -> float:
    return gigabytes_from("REPRO_IDLE_DEVICE_GB", default=_IDLE_BYTES[kind])
