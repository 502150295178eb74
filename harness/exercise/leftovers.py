"""What a cell holds on the host, and whether all of that is given back."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harness.progress import format_bytes
from harness.run.services import Services
from harness.sandbox.devices import Device

_PATIENCE, _POLL = 60, 0.5
_NOISE = 64e6  # The use of an idle device varies a little. A process's context takes several times this.


class Process(NamedTuple):
    id: int
    started: str
    """An id may be used again."""


@dataclass(frozen=True)
class Holdings:
    """Of one kind of device, at one moment."""

    devices: Mapping[str, Device]
    leased: frozenset[str]
    containers: frozenset[str]

    @classmethod
    def now(cls, kind: str, services: Services) -> Self:
        devices = {device.id: device for device in services.machine.devices_now(kind)}
        leased = frozenset(filter(services.leases.is_leased, devices))
        return cls(devices, leased, frozenset(_containers(services)))

    def memory_beyond(self, before: Self) -> dict[str, int]:
        """By device, for those that no other cell had then."""
        free = (name for name in before.devices if name in self.devices and name not in before.leased)
        return {name: self.devices[name].used - before.devices[name].used for name in free}

    def beyond(self, before: Self, noise: float) -> list[str]:
        grown = self.memory_beyond(before)
        return [
            *(
                f"{before.devices[name]} no longer answers"
                for name in before.devices
                if name not in self.devices
            ),
            *(f"{self.devices[name]} is still leased" for name in sorted(self.leased - before.leased)),
            *(
                f"{self.devices[name]} still has {format_bytes(size)} more memory in use"
                for name, size in grown.items()
                if size > noise
            ),
            *(f"the container {name} is still there" for name in sorted(self.containers - before.containers)),
        ]


def await_release(
    kind: str,
    before: Holdings,
    services: Services,
    *,
    processes: frozenset[Process] = frozenset(),
    held: int = 0,
) -> list[str]:
    """Wait until the host is as it was, and give what is left. `held` is the memory that was seen in use."""
    noise, give_up = min(_NOISE, held / 2) if held else _NOISE, services.clock.now() + _PATIENCE
    while True:
        alive = processes.intersection(process for process, _ in _running())
        left = [f"the process {process.id} still runs" for process in sorted(alive)]
        left += Holdings.now(kind, services).beyond(before, noise)
        if not left or services.clock.now() >= give_up:
            return left
        services.clock.sleep(_POLL)


def processes_with(variable: str) -> frozenset[Process]:
    """Those that have `NAME=VALUE`, and their descendants: a worker's title may overwrite its variables."""
    parents = dict(_running())
    found = {process.id for process in parents if os.fsencode(variable) in _variables(process)}
    while children := {process.id for process, parent in parents.items() if parent in found} - found:
        found |= children
    return frozenset(process for process in parents if process.id in found)


def _running() -> Iterator[tuple[Process, int]]:
    """Each process, with its parent's id."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, *rest = (folder / "stat").read_bytes().rpartition(b")")[2].decode().split()
            if state != "Z":
                yield Process(int(folder.name), rest[17]), int(parent)


def _variables(process: Process) -> list[bytes]:
    try:
        return Path(f"/proc/{process.id}/environ").read_bytes().split(b"\0")
    except OSError:
        return []


def _containers(services: Services) -> list[str]:
    """Those of this cache's cells."""
    if not services.docker_answers:
        return []
    from harness.sandbox.docker.containers import containers_below

    return containers_below(services.docker_engine, services.scratch)
