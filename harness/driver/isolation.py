"""Furnish the namespaces that the host has put us in. They keep cells apart.

Only confinement.py makes them a boundary against a step.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct

TYPE_CHECKING = False  # Importing typing would cost every cell 10 ms.
if TYPE_CHECKING:
    from typing import Any

_MS_RDONLY, _MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
_MS_RELATIME, _MS_STRICTATIME = 1 << 21, 1 << 24
_PR_SET_CHILD_SUBREAPER = 36
_SIOCSIFFLAGS, _IFF_UP_LOOPBACK_RUNNING = 0x8914, 0x1 | 0x8 | 0x40
_SHARED_MEMORY = "/dev/shm"

libc = ctypes.CDLL(None, use_errno=True)


def apply(isolation: dict[str, Any]) -> None:
    # Orphans become our children, so that we can find and end them with no process namespace too.
    check(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "prctl")
    if isolation["own_network"]:
        _raise_loopback()
    if isolation["own_mounts"]:
        _mount_all(isolation["read_only"], isolation["writable"])


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP_LOOPBACK_RUNNING))
    # Engines bind to whatever the host's name resolves to, and only loopback exists here.
    socket.sethostname("localhost")


def _mount_all(read_only: list[str], writable: list[str]) -> None:
    for path in writable:  # First: a mount of its own stays writable when its parent is made read-only.
        mount(path, path, None, MS_BIND | MS_REC)
    for path in read_only:
        mount(path, path, None, MS_BIND | MS_REC)
        make_read_only(path)
    # Killed engines leave their shared memory behind; with a private one, it goes with the cell.
    needed_from_it = any(f"{path}/".startswith(f"{_SHARED_MEMORY}/") for path in (*read_only, *writable))
    if os.path.isdir(_SHARED_MEMORY) and not needed_from_it:
        mount("tmpfs", _SHARED_MEMORY, "tmpfs", 0)


def make_read_only(path: str) -> None:
    mount(path, path, None, MS_BIND | _MS_REMOUNT | _MS_RDONLY | _kept_flags(path))


def _kept_flags(path: str) -> int:
    """In a user namespace, a remount is refused unless it repeats these."""
    flags = os.statvfs(path).f_flag
    kept = flags & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME)
    if flags & os.ST_RELATIME:
        return kept | _MS_RELATIME
    return kept if flags & os.ST_NOATIME else kept | _MS_STRICTATIME


def mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    data = options.encode() or None
    result = libc.mount(
        os.fsencode(source), os.fsencode(target), kind and kind.encode(), ctypes.c_ulong(flags), data
    )
    check(result, f"mount {target}")


def check(result: int, call: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")
