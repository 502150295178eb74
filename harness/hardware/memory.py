"""The host's memory, as the kernel and its control groups tell of it."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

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
