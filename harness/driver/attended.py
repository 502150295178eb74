"""The driver's part in `--debug` and `--hold`. Both are chores of the watch."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from .privileges import open_as_step
from .processes import Stopped
from .trees import descendants, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watch import Watch


def stand_still(watch: Watch, mark: str) -> None:
    """While a process is in the debugger, no other may give up on it, and no step's time passes."""
    if (pid := _debugged(mark)) is None:
        return
    began, others = time.monotonic(), [other for other in descendants(os.getpid()) if other != pid]
    _send(others, signal.SIGSTOP)
    try:
        while _debugged(mark) == pid:
            watch.processes.pause()
    finally:
        _send(others, signal.SIGCONT)
        watch.stood_still += time.monotonic() - began


def end_if_asked(mark: str) -> None:
    """The host's other way of asking, by closing our input, would end the servers too."""
    if os.path.exists(mark):
        raise Stopped


def _debugged(mark: str) -> int | None:
    with suppress(OSError, ValueError), open(mark, "rb", opener=open_as_step) as stream:
        return pid if is_running(pid := int(stream.read())) else None
    return None


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
