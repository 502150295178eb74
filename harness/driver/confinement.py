"""Confine a cell: give it a root folder of its own, and give up every privilege before a step starts.

The host says what is in sight, in harness/sandbox/view.py. The driver shares the steps' view. It reaches the
events and the logs through a descriptor, which no step can take from it or lead it to.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress

from . import privileges
from .isolation import MS_BIND, MS_REC, check, libc, make_read_only, mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COMPILED = "compiled"
"""In the job's folder: the names of the bytecode files that the steps wrote, with NUL between them."""
_MS_NOSUID, _MS_NODEV, _MS_UNBINDABLE = 0x2, 0x4, 1 << 17
_MNT_DETACH = 2
_ROOT = "cell"
_MOST_COMPILED = 100_000


class Confinement:
    def __init__(self, view: dict[str, Any]) -> None:
        self._folder = view["folder"]
        self._bytecode: int | None = None
        with open("/proc/self/mountinfo", "rb") as stream:
            self._host_mounts = [_unescape(line.split()[4]) for line in stream]
        stage = os.path.join(self._folder, "stage")
        os.mkdir(stage)
        _mount_memory(stage)
        mount("none", stage, None, _MS_UNBINDABLE)
        os.chdir(stage)
        _bind(self._folder, "job", MS_BIND)
        self._job = os.open("job", os.O_PATH)
        for path, kind, source in view["entries"]:
            self._add(_ROOT + path, kind, source)
        for path, kind, _ in view["entries"]:
            if kind == "empty":
                make_read_only(_ROOT + path)
        check(libc.pivot_root(b".", b"."), "pivot_root")
        check(libc.umount2(b".", _MNT_DETACH), "umount")
        # Below its namespace's root, a process may make no user namespace, and so gains no capability there.
        os.chroot(_ROOT)
        os.chdir("/")
        privileges.give_up()

    def for_driver(self, path: str) -> str:
        """A path to a file of the job's folder, which works for this process alone."""
        return f"/proc/self/fd/{self._job}/{os.path.relpath(path, self._folder)}"

    def list_compiled(self) -> None:
        """Call it once the steps have ended. The files themselves go with the cell."""
        if self._bytecode is None:
            return
        top = f"/proc/self/fd/{self._bytecode}/"
        names: list[str] = []
        with suppress(OSError, RecursionError):
            for parent, _, files in os.walk(top):
                names += (os.path.join(parent[len(top) :], name) for name in files)
                if len(names) > _MOST_COMPILED:
                    break
        with suppress(OSError), open(self.for_driver(f"{self._folder}/{COMPILED}"), "wb") as stream:
            stream.write(os.fsencode("\0".join(names)))

    def _add(self, target: str, kind: str, source: str) -> None:
        if kind == "link":
            if not os.path.lexists(target):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.symlink(source, target)
        elif kind in ("empty", "memory"):
            os.makedirs(target, exist_ok=True)
            _mount_memory(target, "1777" if kind == "memory" else "755")
        elif kind == "terminals":
            os.mkdir(target)
            mount("devpts", target, "devpts", _MS_NOSUID, "newinstance,ptmxmode=0666")
        elif kind == "bytecode":
            self._lay_over(source, target)
        else:
            _bind(source, target)
            if kind == "read":
                inner = (path[len(source) :] for path in self._host_mounts if path.startswith(f"{source}/"))
                for path in (target, *(target + path for path in inner)):
                    if os.path.exists(path):  # Otherwise it is out of the steps' reach too.
                        make_read_only(path)
            elif kind == "processes":
                _close_kernel_files(target)

    def _lay_over(self, source: str, target: str) -> None:
        """The steps read the shared bytecode, and what they write there stays in memory."""
        for folder in (target, "own"):
            os.makedirs(folder, exist_ok=True)
        _mount_memory("own")
        for folder in ("own/upper", "own/work"):
            os.mkdir(folder)
        _bind(source, "lower")
        make_read_only("lower")
        try:
            layers = "lowerdir=lower,upperdir=own/upper,workdir=own/work"
            mount("overlay", target, "overlay", _MS_NOSUID | _MS_NODEV, layers)
        except OSError:  # Before Linux 5.11, only root may mount one.
            import shutil

            with suppress(shutil.Error):  # Running cells add and remove files.
                shutil.copytree("lower", "own/upper", symlinks=True, dirs_exist_ok=True)
            _bind("own/upper", target)
        self._bytecode = os.open("own/upper", os.O_PATH)


def _close_kernel_files(proc: str) -> None:
    """To these, root needs no capability: it owns them."""
    for name in os.listdir(proc):
        if not name.isdigit() and not os.path.islink(path := f"{proc}/{name}"):
            mode = os.stat(path).st_mode
            is_secret = stat.S_ISREG(mode) and (not mode & stat.S_IROTH or name == "keys")
            _bind(os.devnull if is_secret else path, path)
            make_read_only(path)


def _mount_memory(target: str, mode: str = "755") -> None:
    mount("tmpfs", target, "tmpfs", _MS_NOSUID | _MS_NODEV, f"mode={mode}")


def _bind(source: str, target: str, flags: int = MS_BIND | MS_REC) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT | os.O_RDONLY, 0o644))
    mount(source, target, None, flags)


def _unescape(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), path))
