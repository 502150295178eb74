"""The facts of this machine, and which variants it can hold."""

import collections
import os
import platform
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict

from harness.hardware import ascend, cuda
from harness.hardware.devices import Device, Discover, Inventory
from harness.hardware.memory import usable_memory
from harness.scenario import Hardware


class MachineFacts(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    host: str
    system: str
    architecture: str
    cores: int
    memory_gb: float

    @classmethod
    def gather(cls) -> Self:
        return cls(
            host=platform.node(),
            system=f"{platform.system()} {platform.release()}",
            architecture=platform.machine(),
            cores=len(os.sched_getaffinity(0)),
            memory_gb=round(usable_memory() / 1e9, 1),
        )


class Machine:
    def __init__(self, discover: Mapping[str, Discover] | None = None) -> None:
        self._discover = discover or {"cuda": cuda.discover, "ascend": ascend.discover}
        self._inventories: dict[str, Inventory] = {}

    def inventory(self, kind: str) -> Inventory:
        """The devices as first seen, so that a run's choices do not change midway."""
        if kind not in self._inventories:
            self._inventories[kind] = self._discover[kind]()
        return self._inventories[kind]

    def devices_now(self, kind: str) -> tuple[Device, ...]:
        return self._discover[kind]().devices

    def device_model(self, hardware: Hardware) -> str | None:
        """The model that the variant runs on: the smallest of which there are enough. None are mixed."""
        if not hardware.needs_devices:
            return None
        devices = sorted(self.inventory(hardware.kind).devices, key=lambda device: device.memory)
        counts = collections.Counter(device.model for device in devices if is_large_enough(device, hardware))
        return next((model for model, count in counts.items() if count >= hardware.count), None)

    def why_not_held(self, hardware: Hardware) -> str | None:
        """Say what is missing for a variant, if anything is."""
        if not hardware.needs_devices or self.device_model(hardware):
            return None
        inventory = self.inventory(hardware.kind)
        remark = f" ({inventory.remark})" if inventory.remark else ""
        return f"It needs {hardware}, and this machine has {describe(inventory)}{remark}."


def is_large_enough(device: Device, hardware: Hardware) -> bool:
    # In decimal gigabytes, by which a "24 GB" card with 23,028 MiB has 24.
    return not device.is_split and device.memory >= max(1, (hardware.memory_gb or 0) * 1e9)


def describe(inventory: Inventory) -> str:
    counts = collections.Counter(
        f"{device.model} of {device.memory / 1e9:.0f} GB" + " split by MIG" * device.is_split
        if device.memory
        else f"unreadable {device.model}"
        for device in inventory.devices
    )
    return " and ".join(f"{count} x {what}" for what, count in counts.items()) or "none"
