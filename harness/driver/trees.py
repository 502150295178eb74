"""Read from /proc which processes belong to a step, and what memory they hold."""

from __future__ import annotations

import os
from contextlib import suppress

# Mapped files are left out: the kernel pages libraries in and out, and that is no leak.
_SHARES = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
_TOTALS = (b"RssAnon:", b"RssShmem:", b"VmSwap:")


def descendants(ancestor: int, *, with_session: bool = False) -> list[int]:
    """`with_session` adds the ancestor itself, and the orphans that it has left in its session."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            _, parent, _, session = _status(name)
            is_member = with_session and int(session) == ancestor
            children.setdefault(ancestor if is_member else int(parent), []).append(int(name))
    found = children.pop(ancestor, [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def is_running(pid: int) -> bool:
    """A process is a zombie once its first thread ends, but it keeps its ports until the last one does."""
    try:
        fields = _fields(str(pid))
        return fields[0] not in b"ZX" or int(fields[17]) > 1
    except (OSError, IndexError):
        return False


def cpu_ticks(pids: list[int]) -> int:
    """The hundredths of a second that they have computed, with the children that they have waited for."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _fields(str(pid))[11:15]))
    return ticks


def memory_bytes(pid: int) -> int | None:
    """Pages that processes share are divided among them, where the kernel can tell. None if it has ended."""
    for file, keys in (("smaps_rollup", _SHARES), ("status", _TOTALS)):
        with suppress(OSError), open(f"/proc/{pid}/{file}", "rb") as stream:
            sizes = {line.split()[0]: int(line.split()[1]) for line in stream if line.startswith(keys)}
            if keys[0] in sizes:
                return 1024 * sum(sizes.values())
    return None


def _status(pid: str) -> tuple[bytes, bytes, bytes, bytes]:
    """State, parent, group and session."""
    fields = _fields(pid)
    return fields[0], fields[1], fields[2], fields[3]


def _fields(pid: str) -> list[bytes]:
    with open(f"/proc/{pid}/stat", "rb") as stream:
        return stream.read().rpartition(b")")[2].split()
