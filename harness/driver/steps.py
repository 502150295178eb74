"""Run the steps in order, and record what each one did."""

from __future__ import annotations

import itertools
import math
import os
import resource
import time
from contextlib import contextmanager, suppress

from .client import Batch, is_listening
from .logs import LogsLost
from .processes import Stopped
from .servers import Server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

    from .events import Events
    from .processes import Processes

    Step = dict[str, Any]

# After a server's death these three add up, and a cell must end within 2 s of it.
_GRACE = 1.0  # For the remaining steps together: most of them fail at once, and that is evidence.
_LAST_PROBE_AFTER_DEATH = 0.3
_SETTLING_AFTER_DEATH = 0.4

_LAST_PROBE = 50.0  # A healthy server may be busy, or the host may be.
_LAST_PROBE_AFTER_TROUBLE = 10.0
_LAST_PROBE_RETRIES = 0.6
_SETTLING = 0.8  # A traceback can follow the failed answer that it explains.
_QUIET = 0.2
_LARGEST_RESULT = 16_000_000


class _StepsEnded(Exception):
    """No further step can be run."""


class Steps:
    def __init__(self, processes: Processes, events: Events) -> None:
        self._processes = processes
        self._events = events
        self._servers: list[Server] = []
        self._cutoff = math.inf
        self._saw_trouble = False

    def run(self, steps: list[Step]) -> None:
        try:
            with suppress(_StepsEnded):
                self._run_all(steps)
            self._look_at_servers()
        except Stopped:
            self._note_deaths()
        except LogsLost as loss:
            self._events.fault(str(loss))
        self._events.end()

    def _run_all(self, steps: list[Step]) -> None:
        for is_serve, group in itertools.groupby(steps, lambda step: step["kind"] == "serve"):
            if is_serve:
                self._serve(list(group))
            else:
                for step in group:
                    self._run_one(step)

    def _run_one(self, step: Step) -> None:
        if time.monotonic() >= self._cutoff:
            raise _StepsEnded
        self._events.step(step["id"], started=time.monotonic())
        action = {"run": self._script, "request": self._request, "wait": self._wait}[step["kind"]]
        self._events.step(step["id"], **action(step), ended=time.monotonic())

    def _serve(self, steps: list[Step]) -> None:
        if self._cutoff < math.inf:
            raise _StepsEnded
        for step in steps:
            if is_listening(step["port"]):  # Its answers would pass for our server's.
                self._fail(
                    f"Port {step['port']}, for {step['id']!r}, is taken already. Free it, or choose another."
                )
        group = []
        for step in steps:
            self._events.step(step["id"], started=time.monotonic(), ready=False)
            group.append(Server(step, self._start(step), self._processes.wake))
        self._servers += group
        while waiting := [server for server in group if not server.was_ready]:
            self._processes.pause(0.02)
            self._note_deaths()
            now = time.monotonic()
            for server in waiting:
                if not server.has_died and server.answers():
                    server.was_ready = True
                    self._events.step(server.step["id"], ready=True, ended=now)
            waiting = [server for server in waiting if not server.was_ready]
            late = [server for server in waiting if now > server.started + server.step["timeout"]]
            if late or (waiting and self._cutoff < math.inf) or any(server.has_died for server in waiting):
                self._give_up(waiting, late)

    def _give_up(self, waiting: list[Server], late: list[Server]) -> None:
        self._saw_trouble = True
        for server in waiting:
            self._events.step(server.step["id"], timed_out=server in late, ended=time.monotonic())
        for server in late:
            self._blame_helper(server.step, f"was not ready within {server.step['timeout']:g} s")
        raise _StepsEnded

    def _script(self, step: Step) -> dict[str, object]:
        if step["result"]:
            with suppress(OSError):
                os.unlink(step["result"])  # What was there before must not pass for this script's result.
        pid = self._start(step)
        try:
            finished = self._await(lambda: self._processes.exit_code(pid) is not None, step["timeout"])
        except _StepsEnded:
            self._processes.kill(pid)
            raise
        exit_code = self._processes.exit_code(pid)
        if not finished:
            self._processes.kill(pid)
            self._blame_helper(step, f"did not end within {step['timeout']:g} s")
        elif exit_code:
            self._blame_helper(step, f"exited with code {exit_code}")
        self._saw_trouble = self._saw_trouble or exit_code != 0
        return {"exit_code": exit_code, "timed_out": not finished, "result": self._read_result(step)}

    def _read_result(self, step: Step) -> str | None:
        path = step["result"]
        if not path or not os.path.isfile(path):
            return None
        if os.path.getsize(path) > _LARGEST_RESULT:
            self._fail(
                f"The result of {step['id']!r} is over {_LARGEST_RESULT // 10**6} MB. "
                "Make the step write a summary."
            )
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as stream:
            return stream.read()
        return None

    def _request(self, step: Step) -> dict[str, object]:
        body = None if step["payload"] is None else step["payload"].encode()
        if step["body"]:
            try:
                with open(step["body"], "rb") as stream:
                    body = stream.read()
            except OSError as error:
                self._fail(
                    f"The body of {step['id']!r} cannot be read: {error}. Check the step that writes it."
                )
        with _all_descriptors():
            batch = Batch(
                step["port"],
                step["path"],
                self._processes.wake,
                body,
                step["headers"],
                step["count"] or 1,
                step["concurrency"],
            )
            try:
                self._await(lambda: batch.done or batch.shortage is not None, step["timeout"])
            finally:
                responses = batch.close()
        if batch.shortage:
            self._fail(
                f"The step {step['id']!r} is more than the driver can take: {batch.shortage}. "
                "Ask for less, or send the requests from a script."
            )
        for response in responses:
            status = response["status"]
            if not isinstance(status, int) or status >= 400 or response["problem"] or response["timed_out"]:
                self._saw_trouble = True
        return {"responses": responses}

    def _wait(self, step: Step) -> dict[str, object]:
        def nothing_can_crash() -> bool:
            return bool(self._servers) and all(server.has_died for server in self._servers)

        self._await(lambda: self._cutoff < math.inf or nothing_can_crash(), step["seconds"])
        return {}

    def _await(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Wait for a step, and say whether it ended in time."""
        deadline = time.monotonic() + timeout
        while not condition():
            now = time.monotonic()
            if now >= deadline:
                return False
            if now >= self._cutoff:
                raise _StepsEnded
            self._processes.pause(deadline - now)
            self._note_deaths()
        return True

    def _look_at_servers(self) -> None:
        """Find out which servers still answer, and let the logs catch up with any failure."""
        started = time.monotonic()
        silent = [server for server in self._servers if server.was_ready]
        while silent := [server for server in silent if not server.has_died and not server.answers()]:
            if self._cutoff < math.inf:
                patience = _LAST_PROBE_AFTER_DEATH
            else:
                busy = [server.step["timeout"] for server in silent if server.is_probing]
                most = _LAST_PROBE_AFTER_TROUBLE if self._saw_trouble else _LAST_PROBE
                patience = min(most, max([_LAST_PROBE_RETRIES, *busy]))
            if time.monotonic() > started + patience:
                break
            self._processes.pause(0.02)
            self._note_deaths()
        if self._cutoff == math.inf:
            for server in silent:
                self._blame_helper(server.step, "no longer answers")
        if self._saw_trouble or silent:
            self._settle()
        self._processes.pause(0)
        self._note_deaths()
        for server in self._servers:
            self._events.step(
                server.step["id"], alive=server.was_ready and not server.has_died and server not in silent
            )

    def _settle(self) -> None:
        started = changed = time.monotonic()
        sizes = dict(self._processes.logs.sizes)
        while self._processes.reap():
            now = time.monotonic()
            if now > changed + _QUIET or now > started + (
                _SETTLING if self._cutoff == math.inf else _SETTLING_AFTER_DEATH
            ):
                return
            self._processes.pause()
            if sizes != (sizes := dict(self._processes.logs.sizes)):
                changed = time.monotonic()

    def _note_deaths(self) -> None:
        for server in self._servers:
            exit_code = self._processes.exit_code(server.pid)
            if exit_code is not None and not server.has_died:
                server.has_died = self._saw_trouble = True
                self._events.step(server.step["id"], exit_code=exit_code, died=time.monotonic())
                self._blame_helper(server.step, f"exited with code {exit_code}")
                if not server.step["may_fail"]:
                    self._cutoff = min(self._cutoff, time.monotonic() + _GRACE)

    def _start(self, step: Step) -> int:
        try:
            return self._processes.start(step["id"], step["command"], step["env"])
        except OSError as error:
            self._fail(f"The step {step['id']!r} cannot be started: {error}.")

    def _blame_helper(self, step: Step, what: str) -> None:
        if step["helper"] and not step["may_fail"]:
            self._events.fault(f"The helper {step['id']!r} {what}. Read its log, and mend the scenario.")
            self._cutoff = time.monotonic()

    def _fail(self, message: str) -> NoReturn:
        self._events.fault(message)
        raise _StepsEnded


@contextmanager
def _all_descriptors() -> Iterator[None]:
    """Lift the limit on open files, often 1024, for our connections only: steps start with the user's."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
