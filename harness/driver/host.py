"""What steps do on one host. Arguments and answers are plain JSON, so that another host's driver can ask."""

from __future__ import annotations

import itertools
import os
import signal
import time
from contextlib import suppress

from .client import Batch, is_listening
from .privileges import open_as_step
from .stacks import take_stacks
from .trees import cpu_ticks, descendants, is_running, memory_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .processes import Processes

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which gives files their times.
_STARTED = time.clock_gettime(_FILE_CLOCK)
_LARGEST_KEPT_BODY = 10_000_000


class Host:
    def __init__(self, processes: Processes, steps: list[dict[str, Any]], stacks_file: str) -> None:
        """Each host has its own rendering of the steps, with its own folders and devices."""
        self._processes = processes
        self._steps = {step["id"]: step for step in steps}
        self._stacks_file = stacks_file
        self._batches: dict[int, Batch] = {}
        self._numbers = itertools.count()

    # Processes.

    def start(self, step_id: str) -> int:
        step = self._steps[step_id]
        return self._processes.start(step_id, step["command"], step["env"], follow_files=step["follow_files"])

    def exit_code(self, pid: int) -> int | None:
        return self._processes.exit_code(pid)

    def kill(self, pid: int) -> None:
        self._processes.kill(pid)

    def terminate(self, group: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGTERM)

    def members(self, pid: int) -> list[int]:
        return descendants(pid, with_session=True)

    def running(self, pids: list[int], number: int = 0) -> list[int]:
        """Those of them that still run. They are sent the signal `number`, if there is one."""
        pids = [pid for pid in pids if is_running(pid)]
        for pid in pids if number else ():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        return pids

    def has_processes(self) -> bool:
        return self._processes.reap()

    def memory(self, pid: int) -> list[int]:
        return [size for member in self.members(pid) if (size := memory_bytes(member))]

    def ticks(self) -> int:
        return cpu_ticks(descendants(os.getpid()))

    def stacks(self) -> list[dict[str, Any]]:
        return take_stacks(self._stacks_file, descendants(os.getpid()), self._processes.pause)

    def mute(self, step_id: str) -> None:
        self._processes.logs.mute(step_id)

    # A script's result.

    def remove_result(self, step_id: str) -> None:
        path = self._steps[step_id]["result"]
        with suppress(OSError):
            folder = open_as_step(os.path.dirname(path) or ".", os.O_PATH)
            try:
                os.unlink(os.path.basename(path), dir_fd=folder)
            finally:
                os.close(folder)

    def result_size(self, step_id: str) -> int | None:
        path = self._steps[step_id]["result"]
        return os.path.getsize(path) if os.path.isfile(path) else None

    def read_result(self, step_id: str) -> str | None:
        path = self._steps[step_id]["result"]
        with (
            suppress(OSError),
            open(path, encoding="utf-8-sig", errors="replace", opener=open_as_step) as file,
        ):
            return file.read()
        return None

    # Requests. A batch of them is known by a number, until it is hung up.

    def is_listening(self, port: int) -> bool:
        return is_listening(port)

    def probe(self, step_id: str) -> int:
        step = self._steps[step_id]
        return self._keep(Batch(step["port"], step["ready"], self._processes.wake))

    def send(self, step_id: str) -> tuple[int, str | None]:
        """Give the body too, if an earlier step wrote it. Raises OSError if that cannot be read."""
        step, written = self._steps[step_id], None
        body = None if step["payload"] is None else str(step["payload"]).encode()
        if step["body"]:
            with open(step["body"], "rb", opener=open_as_step) as stream:
                body = stream.read()
                # An older file is stored with the scenario, or is private.
                if os.fstat(stream.fileno()).st_mtime >= _STARTED and len(body) <= _LARGEST_KEPT_BODY:
                    written = body.decode(errors="replace")
        self._processes.lift_file_limit()
        batch = Batch(
            step["port"],
            step["path"],
            self._processes.wake,
            body,
            step["headers"],
            step["count"] or 1,
            step["concurrency"],
            step["leave_after"],
            step["address"],
        )
        return self._keep(batch), written

    def progress(self, number: int) -> dict[str, Any]:
        batch = self._batches[number]
        return {"done": batch.done, "under_way": batch.is_under_way, "shortage": batch.shortage}

    def records(self, number: int) -> list[dict[str, object]]:
        return self._batches[number].records()

    def hang_up(self, number: int) -> None:
        self._batches.pop(number).hang_up()

    def _keep(self, batch: Batch) -> int:
        self._batches[number := next(self._numbers)] = batch
        return number
