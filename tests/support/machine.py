"""What this machine allows a test to do, and which processes are running."""

import functools
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

UNSHARE = ["unshare"] if os.geteuid() == 0 else ["unshare", "--user", "--map-root-user"]


@functools.cache
def works(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def require_namespaces() -> None:
    if not works(*UNSHARE, "--pid", "--fork", "--mount-proc", "--net", "--ipc", "--uts", "true"):
        pytest.skip("this machine refuses namespaces")


def processes_with(word: str) -> list[int]:
    """The running processes that have `word` in their command line."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if word.encode() in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found
