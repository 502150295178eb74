"""What the steps of a confined cell see of this machine. harness/driver/confinement.py builds it."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from harness import emulator
from harness.sandbox.job import CONTROL_NODES, DRIVER, Job

Kind = Literal["read", "write", "link", "empty", "memory", "bytecode", "processes", "terminals"]

_PROGRAMS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
_KERNEL = ("block", "bus", "class", "dev", "devices", "fs/cgroup", "kernel/mm", "module")
# Named one by one: root owns the secrets in /etc, and needs no capability to read them.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "passwd", "group", "nsswitch.conf"),
    *("hosts", "host.conf", "gai.conf", "protocols", "services", "mime.types", "localtime", "timezone"),
    *("*-release", "debian_version", "locale.alias", "inputrc", "terminfo", "fonts", "python3*"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem"),
    *("crypto-policies", "libibverbs.d", "nccl.conf", "ascend_install.info", "hccn.conf"),
)
_PLAIN_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICES = {"cuda": ("nvidia*",), "ascend": ("davinci*", *(Path(node).name for node in CONTROL_NODES))}
_OWN: dict[str, tuple[Kind, str]] = {
    "/": ("empty", ""),
    "/proc": ("processes", "/proc"),
    "/dev/shm": ("memory", ""),
    "/dev/pts": ("terminals", ""),
    "/dev/ptmx": ("link", "pts/ptmx"),
    "/dev/fd": ("link", "/proc/self/fd"),
    "/dev/stdin": ("link", "/proc/self/fd/0"),
    "/dev/stdout": ("link", "/proc/self/fd/1"),
    "/dev/stderr": ("link", "/proc/self/fd/2"),
    "/etc/mtab": ("link", "/proc/self/mounts"),
    "/var/tmp": ("link", "/tmp"),
}
_TMP = Path("/tmp")


def system_paths() -> list[Path]:
    return [
        *(Path("/", name) for name in _PROGRAMS),
        *(Path("/sys", name) for name in _KERNEL),
        *(path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)),
    ]


def python_paths(python: Path) -> list[Path]:
    """What an interpreter needs of its installation. That may be a home folder, so not all of it."""
    prefix = python.resolve().parents[1]
    programs = prefix.glob("bin/python*")
    return [python, *programs, *(prefix / name for name in ("lib", "lib64", "include"))]


def describe_view(job: Job, bytecode: Path | None = None) -> dict[str, object]:
    """Make the folders that only a confined cell has, and give the driver's input."""
    entries = {Path(path): entry for path, entry in _OWN.items()}

    def show(paths: Iterable[Path], kind: Kind) -> None:
        for path in filter(os.path.exists, paths):
            entries.update({link: ("link", str(link.readlink())) for link in _links_along(path)})
            entries[path.resolve()] = kind, str(path.resolve())

    for folder in (Path("/usr/local/etc"), Path.home(), Path.cwd(), *job.hidden):
        if folder.is_dir() and _lies_among_programs(folder.resolve()):
            entries[folder.resolve()] = "empty", ""
    nodes = (*_PLAIN_DEVICES, *(_DEVICES[job.devices[0].kind] if job.devices else ()))
    show([*system_paths(), *(path for node in nodes for path in Path("/dev").glob(node))], "read")
    show([Path(os.__file__).parent, Path(sys.base_prefix, sys.platlibdir), DRIVER, emulator.RUNTIME], "read")
    show([*job.read_only, job.tools, job.logs], "read")
    show([job.scratch, job.home, job.temporary, job.stacks, *_make_shared_files(job)], "write")
    show([bytecode] if bytecode else [], "bytecode")
    (job.folder / "tmp").mkdir()
    # The way to what lies in the host's /tmp must not be the steps' to change.
    for path in [path for path in entries if path.is_relative_to(_TMP) and len(path.parts) > 3]:
        entries.setdefault(Path(*path.parts[:3]), ("empty", ""))
    entries[_TMP] = "write", str(job.folder / "tmp")
    return {"folder": job.folder, "entries": [(path, *entries[path]) for path in sorted(entries)]}


def _make_shared_files(job: Job) -> list[Path]:
    """The driver or the host reads these. Each is a mount of its own, so no link can take its place."""
    followed = [job.folder / f"followed-{step['id']}" for step in job.steps if step.get("follow_files")]
    for folder in (job.notes, *followed):
        folder.mkdir()
    (journal := job.notes / emulator.JOURNAL_NAME).touch()
    for name in (f"{step['id']}.log" for step in job.steps):  # The emulator looks for them beside it.
        (job.notes / name).symlink_to(job.logs / name)
    return [job.notes, journal, *followed]


def _lies_among_programs(folder: Path) -> bool:
    """As /usr/src/app does. The folders that hold the programs themselves cannot be hidden."""
    inner = folder.parts[3:] if folder.is_relative_to("/usr/local") else folder.parts[2:]
    is_needed = not inner or inner[0] in (*_PROGRAMS, "libexec", "include") or inner == ("share",)
    return folder.is_relative_to("/usr") and not is_needed


def _links_along(path: Path) -> Iterator[Path]:
    """Each link that is followed on the way to a path that exists."""
    for part in (path, *path.parents):
        if part.is_symlink():
            yield (link := part.parent.resolve() / part.name)
            yield from _links_along(link.parent / link.readlink())
