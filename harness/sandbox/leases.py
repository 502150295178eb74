"""Share the host between all harness processes on it, whoever runs them. A lease ends with its holder."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.errors import SetupError
from harness.files import hold, hold_if_free
from harness.host import usable_memory
from harness.progress import Progress
from harness.sandbox.devices import Device, Machine, is_large_enough
from harness.scenario.format import Hardware
from harness.timing import Clock

_POLL = 0.25
_DEVICE_POLL = 1.0
_DRAIN_PATIENCE = 30  # A driver frees a killed process's memory within seconds.
_SHARE_OF_MEMORY = 0.9


def _default_folder() -> Path:
    # Not under TMPDIR or the cache, which differ between users and CI jobs.
    return Path(os.environ.get("REPRO_LEASES") or "/tmp/repro-matrix-leases")


def _share(folder: Path) -> Path:
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


def host_wide_file(name: str) -> Path:
    """A file that every harness on this host can lock, whatever its user and its cache."""
    return _share(_default_folder()) / name


@dataclass(frozen=True)
class Leases:
    """Take them in this order: host, devices, memory. Then no two cells can wait for each other."""

    machine: Machine
    progress: Progress
    clock: Clock = field(default_factory=Clock)
    folder: Path = field(default_factory=_default_folder)

    @contextmanager
    def host(self, *, alone: bool) -> Iterator[None]:
        """A cell on the host's own network runs alone: its ports are everyone's."""
        with ExitStack() as lease:
            with self._queue("host"):
                lease.enter_context(hold(self.folder / "host", shared=not alone, on_wait=self._announce))
            yield

    @contextmanager
    def memory(self, gigabytes: float) -> Iterator[None]:
        """Reserve host memory, a gigabyte at a time. A cell that wants more than there is gets all of it."""
        with ExitStack() as lease:
            if gigabytes:
                names = [
                    f"memory-{slot}" for slot in range(max(1, int(usable_memory() * _SHARE_OF_MEMORY / 1e9)))
                ]
                with self._queue("memory"):
                    while not self._take(names, min(math.ceil(gigabytes), len(names)), lease):
                        self.progress.detail("Waiting for other cells to free memory")
                        self.clock.sleep(_POLL)
            yield

    @contextmanager
    def devices(self, hardware: Hardware) -> Iterator[list[Device]]:
        """Lease all the real devices that a variant needs, or wait holding none.

        Where chips work only as whole cards, that can be more than the variant uses.
        """
        if not hardware.needs_devices:
            yield []
            return
        with ExitStack() as lease:
            with self._queue(hardware.kind):
                devices = self._await_devices(hardware, lease)
            yield devices
            for trouble in self._await_drained(devices):
                self.progress.warn(f"After the cell, {trouble}. It is not leased out until that ends.")

    def faults(self, devices: Sequence[Device]) -> list[str]:
        """What has broken among leased devices."""
        return [str(device.trouble) for device in self._refreshed(devices) if device.fault]

    def _await_devices(self, hardware: Hardware, lease: ExitStack) -> list[Device]:
        model = self.machine.device_model(hardware)
        give_up = self.clock.now() + _DRAIN_PATIENCE
        while True:
            present = self.machine.devices_now(hardware.kind)
            fitting = {
                item.id: item for item in present if item.model == model and is_large_enough(item, hardware)
            }
            sound = [device for device in fitting.values() if device.trouble is None]
            units = {unit[0].id: unit for unit in self.machine.units(sound)}
            wanted = math.ceil(hardware.count / max(map(len, units.values()), default=1))
            if taken := self._take([*units], wanted, lease):
                return [device for name in taken for device in units[name]]
            if any(self._is_leased(name) for name in fitting):
                give_up = self.clock.now() + _DRAIN_PATIENCE
            elif self.clock.now() >= give_up:
                troubles = (
                    "; ".join(filter(None, (device.trouble for device in present))) or "some have vanished"
                )
                usable = sum(map(len, units.values()))
                raise SetupError(
                    f"The cell needs {hardware}, and only {usable} can be used: {troubles}. "
                    "End what holds them, or have them mended."
                )
            self.progress.detail(f"Waiting for {hardware}")
            self.clock.sleep(_DEVICE_POLL)

    def _await_drained(self, devices: Sequence[Device]) -> list[str]:
        give_up = self.clock.now() + _DRAIN_PATIENCE
        while troubles := [device.trouble for device in self._refreshed(devices) if device.trouble]:
            if self.clock.now() >= give_up:
                break
            self.clock.sleep(_DEVICE_POLL)
        return troubles

    def _refreshed(self, devices: Sequence[Device]) -> list[Device]:
        now = {device.id: device for device in self.machine.devices_now(devices[0].kind)} if devices else {}
        return [now.get(device.id) or replace(device, fault="it no longer answers") for device in devices]

    def _take(self, names: Sequence[str], count: int, lease: ExitStack) -> list[str]:
        """Lock `count` of the names for as long as `lease` lasts, or none."""
        taken = []
        with ExitStack() as held:
            for name in names:
                with ExitStack() as one:
                    if one.enter_context(hold_if_free(self.folder / name)):
                        held.enter_context(one.pop_all())
                        taken.append(name)
                if len(taken) == count:
                    lease.enter_context(held.pop_all())
                    return taken
        return []

    def _is_leased(self, name: str) -> bool:
        with hold_if_free(self.folder / name) as free:
            return not free

    @contextmanager
    def _queue(self, name: str) -> Iterator[None]:
        """One waiter at a time, or small cells could keep a large one out for ever."""
        _share(self.folder)
        with hold(self.folder / f"queue-{name}", on_wait=self._announce):
            yield

    def _announce(self) -> None:
        self.progress.detail("Waiting for another cell on this host")
