"""What a killed run must not leave behind. Each function gives a list of what it found."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.files import hold_if_free
from harness.judge.evidence import load_evidence
from harness.results.model import LOCK_NAME, attempt_folder
from harness.results.reading import read_results
from tests.support.project import Project

_PATIENCE = 10


def living(project: Project, *, containers: bool) -> list[str]:
    """Processes, containers and leases. They have a few seconds to go."""
    deadline = time.monotonic() + _PATIENCE
    while found := _processes(project) + _leases(project) + (_containers() if containers else []):
        if time.monotonic() > deadline:
            break
        time.sleep(0.05)
    return found


def _processes(project: Project) -> list[str]:
    """All that a run starts has a path within the project among its arguments or its variables."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            if os.fsencode(project.root) in command + (folder / "environ").read_bytes():
                found.append(f"process {folder.name}: {b' '.join(command.split(bytes(1))).decode()[:100]}")
    return found


def _leases(project: Project) -> list[str]:
    found = []
    for file in (*project.root.glob("leases/*"), *project.cache.glob("holds/*")):
        with hold_if_free(file) as free:
            found += [f"lease {file.name}"] * (not free)
    return found


def _containers() -> list[str]:
    """The engine is taken to be the soak's alone."""
    listed = subprocess.run(["docker", "ps", "--all", "--quiet"], capture_output=True, text=True, check=True)
    return [f"container {name}" for name in listed.stdout.split()]


def damaged(results: Path) -> list[str]:
    """Results that are in sight, and not whole."""
    reading = read_results([results])
    whole = set()
    for stored in reading.results:
        with suppress(OSError, ValueError):
            assert stored.folder is not None
            numbers = range(1, len(stored.result.attempts) + 1)
            if all(load_evidence(attempt_folder(stored.folder, number)).logs for number in numbers):
                whole |= {stored.folder} if (stored.folder / LOCK_NAME).stat().st_size else set()
    return reading.left_out + [
        f"half-written {item.name}" for item in set(results.glob("cells/[!.]*")) - whole
    ]


def litter(project: Project) -> list[str]:
    """Hidden drafts and scratch folders, which the next run sweeps up."""
    folders = (*project.results.glob("cells/.*"), *project.cache.glob("work/*"))
    return [f"litter {folder.name}" for folder in folders if any(folder.iterdir())]


def tail(file: Path) -> bytes:
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - 2000))
        return stream.read()


def looks_true(condition: Callable[[], object]) -> bool:
    """For a condition on files that come and go while it looks."""
    try:
        return bool(condition())
    except OSError:
        return False
