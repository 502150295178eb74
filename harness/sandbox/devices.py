"""Find this machine's real devices, and tell which variants it can hold."""

import collections
import math
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from harness import locations
from harness.errors import UsageError
from harness.locations import gigabytes_from
from harness.progress import format_bytes
from harness.scenario.format import Hardware

if TYPE_CHECKING:
    from harness.environment.runners import RunnerRules

# Real devices, whoever made them.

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
    capability: str | None = None
    """A GPU's compute capability, such as 9.0."""
    card: int | None = field(default=None, compare=False)
    """The card that an NPU is on."""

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
    driver: str | None = None
    """The version of NVIDIA's driver."""
    cuda: str | None = None
    """The newest CUDA that the driver runs, which a package for forward compatibility may have raised."""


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


# Find NVIDIA devices through NVML.


def discover_cuda() -> Inventory:
    import pynvml  # Only variants with real devices pay for the import.

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Inventory(remark=f"NVML says: {error}")
    try:
        count = pynvml.nvmlDeviceGetCount()
        visible = visible_only("cuda", [_device(pynvml, number) for number in range(count)])
        driver, cuda = (_ask(pynvml, f"nvmlSystemGet{name}Version") for name in ("Driver", "CudaDriver"))
        return replace(visible, driver=driver, cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None)
    except pynvml.NVMLError as error:
        return Inventory(remark=f"NVML says: {error}")
    finally:
        pynvml.nvmlShutdown()


def _device(nvml: Any, number: int) -> Device:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        uuid, model = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError as error:  # One that has fallen off the bus keeps its number.
        return Device("cuda", f"unreadable-{number}", number, "GPU", 0, 0, fault=str(error))
    mig = _ask(nvml, "nvmlDeviceGetMigMode", handle)
    is_split = bool(mig and mig[0] == nvml.NVML_DEVICE_MIG_ENABLE)
    fault = "it is split by MIG, and only whole devices are leased" if is_split else None
    capability = ".".join(map(str, _ask(nvml, "nvmlDeviceGetCudaComputeCapability", handle) or ())) or None
    return Device("cuda", uuid, number, model, memory.total, memory.used, fault, is_split, capability)


def _ask(nvml: Any, function: str, *arguments: object) -> Any:
    """None if the device or the driver does not support the question."""
    try:
        return getattr(nvml, function)(*arguments)
    except (nvml.NVMLError, AttributeError):
        return None


# Find Ascend devices in the table that `npu-smi info` prints.

_PATIENCE = 60
_USABLE = ("OK", "Warning")
_MEMORY = re.compile(r"(\d+)\s*/\s*(\d+)")


def discover_ascend() -> Inventory:
    try:
        answer = subprocess.run(
            ["npu-smi", "info"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=False
        )
    except FileNotFoundError:
        return Inventory(remark="npu-smi is not on PATH")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Inventory(remark=f"npu-smi failed: {error}")
    if devices := parse_table(answer.stdout.decode(errors="replace")):
        return visible_only("ascend", devices)
    said = " ".join((answer.stdout + answer.stderr).decode(errors="replace").split())[:200]
    return Inventory(remark=f"npu-smi lists no device (exit code {answer.returncode}: {said})")


def parse_table(text: str) -> list[Device]:
    """CANN numbers the devices that it can see from 0, in the order of their nodes under /dev."""
    chips = sorted(_chips(text))
    return [
        Device(
            "ascend",
            f"davinci{node}",
            number,
            model,
            total << 20,
            used << 20,
            None if health in _USABLE else health,
            card=card,
        )
        for number, (node, card, model, health, used, total) in enumerate(chips)
    ]


def _chips(text: str) -> Iterator[tuple[int, int, str, str, int, int]]:
    """A card's row (id, name, health) is followed by a row for each chip (ids, bus, memory)."""
    card = None
    for line in text.partition("Process id")[0].splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        ids = cells[0].split()
        if len(cells) != 3 or not ids or not ids[0].isdecimal():
            continue
        if not all(word.isdecimal() for word in ids):
            card = int(ids[0]), " ".join(ids[1:]), cells[1]
        elif card:
            # The last pair is HBM, or DDR on a 310P, which has no HBM.
            used, total = map(int, (_MEMORY.findall(cells[2]) or [(0, 0)])[-1])
            # A 910B's node has its card's id. Where a card has several chips, the row gives the node's.
            yield int(ids[1]) if len(ids) > 1 else card[0], *card, used, total


# The facts of this machine, and which variants it can hold.

_MOST_EMULATED_HOSTS = 16


class Machine:
    hosts = 1
    """How many a cell on real devices has here. On a cluster's node, the others are held for it."""

    def __init__(self, discover: Mapping[str, Discover] | None = None, *, is_real: bool = True) -> None:
        """If it is not real, this host's compilers and toolkits say nothing about it."""
        self.is_real = is_real
        self._discover = discover or {"cuda": discover_cuda, "ascend": discover_ascend}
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
        units = self.units([device for device in devices if is_large_enough(device, hardware)])
        counts = collections.Counter(device.model for unit in units for device in unit)
        return next((model for model, count in counts.items() if count >= hardware.count), None)

    def units(self, devices: Sequence[Device]) -> list[list[Device]]:
        """What can be leased of these: single devices, or whole cards where chips work only together."""
        units: dict[object, list[Device]] = {}
        for device in devices:
            units.setdefault(device.card if self._unit_size(device) > 1 else device.id, []).append(device)
        return [unit for unit in units.values() if len(unit) >= self._unit_size(unit[0])]

    def leased_count(self, hardware: Hardware) -> int:
        """How many devices a cell takes, which may be more than it uses."""
        model = self.device_model(hardware)
        devices = self.inventory(hardware.kind).devices if model else ()
        size = next((self._unit_size(device) for device in devices if device.model == model), 1)
        return math.ceil(hardware.count / size) * size

    def _unit_size(self, device: Device) -> int:
        chip = None if device.card is None else self._rules.chip_of(device.model)
        return self._rules.chips[chip].whole_cards if chip else 1

    @cached_property
    def _rules(self) -> "RunnerRules":
        from harness.environment.runners import RunnerRules  # An exported folder does without it.

        return RunnerRules.load(locations.images())

    def why_not_held(self, hardware: Hardware) -> str | None:
        """Say what is missing for a variant, if anything is."""
        if hardware.hosts > (self.hosts if hardware.needs_devices else max(self.hosts, _MOST_EMULATED_HOSTS)):
            most = (
                "is one host" if hardware.needs_devices else f"emulates at most {_MOST_EMULATED_HOSTS} hosts"
            )
            return f"It needs {hardware}, and this machine {most}. Run it on a cluster, with --ray."
        if not hardware.needs_devices or self.device_model(hardware):
            return None
        inventory = self.inventory(hardware.kind)
        remark = f" ({inventory.remark})" if inventory.remark else ""
        is_torn = sum(map(len, self.units(inventory.devices))) < len(inventory.devices)
        cards = " These chips work only as whole cards." * is_torn
        return f"It needs {hardware}, and this machine has {describe(inventory)}{remark}.{cards}"


def profile_and_count(flag: str, text: str, most: int, example: str) -> tuple[str, int]:
    """Read a flag's PROFILE:COUNT."""
    match = re.fullmatch(r"([^:]*)(?::([0-9]{1,9}))?", text)
    if not match or not 1 <= int(match[2] or 1) <= most:
        raise UsageError(
            f"{flag}: {text!r} names no devices. "
            f"Write PROFILE:COUNT, as in {example}, with a count from 1 to {most}."
        )
    return match[1], int(match[2] or 1)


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
