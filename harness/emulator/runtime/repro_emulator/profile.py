"""The emulated devices: what they are, how many there are, and which of them a process sees."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from itertools import takewhile


@dataclass(frozen=True)
class Profile:
    kind: str
    name: str
    memory_gb: float
    processors: int
    capability: tuple[int, int] = (0, 0)
    shared_memory_kb: int = 0
    soc_version: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "capability", tuple(self.capability))

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gb * 1024) << 20

    @property
    def shared_memory_bytes(self) -> int:
        return self.shared_memory_kb << 10


@functools.cache
def current() -> Profile:
    return Profile(**json.loads(os.environ["REPRO_EMULATOR_PROFILE"]))


def has_cuda() -> bool:
    return bool(os.environ.get("REPRO_EMULATOR_PATH")) and current().kind == "cuda"


def installed_count() -> int:
    return int(os.environ.get("REPRO_EMULATOR_DEVICES", "1"))


def host() -> int | None:
    """Which of its cell's hosts this is. None if the cell has only one."""
    number = os.environ.get("REPRO_HOST")
    return int(number) if number else None


def uuid(index: int) -> str:
    """runtime.c reads the index back from its end."""
    return f"{host() or 0:08d}-0000-0000-0000-{index:012d}"


def visible(variable: str) -> list[int]:
    """The devices that `variable` shows now. As with the real drivers, an entry that names none ends it."""
    known = [str(index) for index in range(installed_count())]
    entries = os.environ.get(variable, ",".join(known)).split(",")
    return [int(entry) for entry in takewhile(known.__contains__, map(str.strip, entries))]
