"""Ask every Python process of a cell where it is.

Each has set up faulthandler at start-up. That writes from the signal handler itself, so it needs neither the
interpreter's lock nor the right to trace, and works in a deadlock and in a container.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "REPRO_STACKS"
_SIGNAL = 57  # A real-time signal that no library is known to use.
STARTUP_LINE = (
    f"import os; os.access(os.environ.get({VARIABLE!r}, ''), os.W_OK) and "
    f"__import__('faulthandler').register({_SIGNAL}, "
    f"os.open(os.environ[{VARIABLE!r}], os.O_WRONLY | os.O_APPEND))\n"
)

_PATIENCE = 0.25  # For one process.
_LONGEST = 1.5  # For all.
_QUIET = 0.01
_LARGEST = 100_000


def take_stacks(path: str, pids: list[int], pause: Callable[[float], None]) -> list[dict[str, Any]]:
    """`path` is the file that the processes write to. They take turns, or their lines would mix."""
    deadline = time.monotonic() + _LONGEST
    stacks: list[dict[str, Any]] = []
    for pid in pids:
        with suppress(OSError):  # It may end at any moment.
            if _listens(pid, path):
                with open(f"/proc/{pid}/cmdline", "rb") as stream:
                    command = stream.read(300).replace(b"\0", b" ").decode(errors="replace").strip()
                patience = min(_PATIENCE, deadline - time.monotonic())
                text = _ask(path, pid, patience, pause) if patience > 0 else ""
                stacks.append({"pid": pid, "command": command, "text": text})
    return stacks


def _listens(pid: int, path: str) -> bool:
    """The signal would end a process with no handler, and one that closed our file would write elsewhere."""
    with open(f"/proc/{pid}/status", "rb") as stream:
        caught = next((line.split()[1] for line in stream if line.startswith(b"SigCgt:")), b"0")
    if int(caught, 16) >> (_SIGNAL - 1) & 1:
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/fd/{name}", path):
                    return True
    return False


def _ask(path: str, pid: int, patience: float, pause: Callable[[float], None]) -> str:
    start = size = os.path.getsize(path)
    changed = began = time.monotonic()
    os.kill(pid, _SIGNAL)
    while (now := time.monotonic()) < began + patience and (size == start or now < changed + _QUIET):
        pause(_QUIET / 2)
        if size != (size := os.path.getsize(path)):
            changed = time.monotonic()
    with open(path, "rb") as stream:
        stream.seek(start)
        return stream.read(_LARGEST).decode(errors="replace")
