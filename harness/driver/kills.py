"""Count a container's memory kills from within. Its counter goes with it, before the host may have looked."""

from __future__ import annotations

from contextlib import suppress

NOTICE = "The kernel killed a process of this container for lack of memory"
_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def count_kills() -> int:
    for path in _COUNTERS:
        with suppress(OSError), open(path, encoding="ascii") as stream:
            return sum(int(line.split()[1]) for line in stream if line.startswith("oom_kill "))
    return 0
