"""What a cell ran on: the host's memory, and the facts that a result records of the machine and the image."""

import functools
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import BaseModel, ConfigDict

# The host's memory, as the kernel and its control groups tell of it.

_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


@functools.cache
def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container limits it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _group_files("self", root, v1="memory.limit_in_bytes", v2="memory.max"):
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def find_kill_counter(process: str = "self", root: Path = Path("/")) -> Path | None:
    """The file that counts memory kills in the narrowest group that holds the process.

    Only this count proves one. Exit code 137 does not: engines end themselves with SIGKILL.
    """
    files = (*_group_files(process, root, v1="memory.oom_control", v2="memory.events"), root / "proc/vmstat")
    return next((file for file in files if read_kills(file) is not None), None)


def count_kills(counter: Path | None) -> int:
    return (read_kills(counter) or 0) if counter else 0


def _group_files(process: str, root: Path, v1: str, v2: str) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc" / process / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # In a container, the mounted tree may begin further down than the path says.
            groups = [str(path).lstrip("/") for path in (PurePosixPath(group), *PurePosixPath(group).parents)]
            if "memory" in controllers.split(","):
                yield from (root / "sys/fs/cgroup/memory" / name / v1 for name in groups)
            elif not controllers:
                yield from (root / "sys/fs/cgroup" / name / v2 for name in groups)


def read_kills(file: Path) -> int | None:
    """None if the group is gone."""
    try:
        match = _KILLS.search(file.read_text())
    except OSError:
        return None
    return int(match[1]) if match else None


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


class ImageFacts(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    id: str
    base: str
    base_id: str
    """The base's digest, or its id if it has none."""
