"""Start, reap and end processes, and listen for the host's word to stop."""

from __future__ import annotations

import math
import os
import resource
import select
import signal
import time
from contextlib import suppress

from .logs import Logs
from .trees import descendants

_HOST = 0  # Standard input. The host closes it to stop us, and so does the host's death.
_TICK = 0.05
_KILL_PATIENCE = 30  # A process in a device call may take a while to notice SIGKILL.
# C's stdout would keep its lines back, since a pipe is no terminal.
_STDBUF = "/usr/bin/stdbuf"
_SHELL = [_STDBUF, "-oL", "/bin/sh"] if os.access(_STDBUF, os.X_OK) else ["/bin/sh"]


class Stopped(BaseException):
    """The host wants the cell to end now."""


class Processes:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.exit_codes: dict[int, int | None] = {}
        self.longest_absence = 0.0
        """The most seconds from the end of one pause to the end of the next."""
        self._last_pause = math.inf
        self._users_file_limit: int | None = None
        self._alarm, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A step may signal its parent, or everyone. That must not end a cell as if the host had asked.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
            signal.signal(number, lambda *_: None)

    def lift_file_limit(self) -> None:
        """Lift the limit on open files, often 1024, for our connections only: steps start with the user's."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != hard:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
                self._users_file_limit = soft

    def start(self, step_id: str, command: str, env: dict[str, str], *, follow_files: bool = False) -> int:
        inlet = self.logs.open(step_id)
        redirected = self.logs.follow_files(step_id) if follow_files else None
        limited = [f'ulimit -Sn {self._users_file_limit} && exec /bin/sh -c "$0" sh']
        try:
            pid = os.posix_spawn(
                _SHELL[0],
                [*_SHELL, "-c", *([*limited, command] if self._users_file_limit else [command, "sh"])],
                {**env, **redirected.variables} if redirected else env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, inlet, 1),
                    (os.POSIX_SPAWN_DUP2, inlet, 2),
                ],
                setsid=True,
                setsigdef=(
                    signal.SIGPIPE,
                    signal.SIGXFSZ,
                ),  # Python ignores these, and children inherit that.
            )
        finally:
            os.close(inlet)
        self.exit_codes[pid] = None
        if redirected:
            redirected.leader = pid
        return pid

    def exit_code(self, pid: int) -> int | None:
        """None while it runs. As in a shell, a signal gives 128 plus its number."""
        return self.exit_codes[pid]

    def wake(self) -> None:
        """End the present pause, from any thread."""
        with suppress(BlockingIOError):
            os.write(self._bell, b"\0")

    def pause(self, most: float = _TICK, *, drains: bool = True) -> None:
        """Sleep until something may have changed. Raises Stopped at the host's word.

        Without `drains`, what the steps print stays in their pipes.
        """
        watched = select.poll()
        for descriptor in (_HOST, self._alarm, *(self.logs.pipes if drains else ())):
            watched.register(descriptor, select.POLLIN)
        readable = dict(watched.poll(1000 * max(0, min(most, _TICK))))
        before, self._last_pause = self._last_pause, time.monotonic()
        self.longest_absence = max(self.longest_absence, self._last_pause - before)
        if self._alarm in readable:
            os.read(self._alarm, 4096)
        self.reap()
        if drains:
            self.logs.drain()  # After reaping, so that the log of a process known to be dead is whole.
        if _HOST in readable:
            raise Stopped

    def kill(self, pid: int) -> None:
        """End a step's process, with its group and its descendants."""
        for target in (-pid, *descendants(pid)):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)

    def kill_all(self) -> None:
        """End every descendant. Orphans come to us, so none is left once we have no children."""
        deadline = time.monotonic() + _KILL_PATIENCE
        while self.reap() and time.monotonic() < deadline:
            for pid in descendants(os.getpid()):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)

    def reap(self) -> bool:
        """Collect exit codes, and say whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self.exit_codes.get(pid, 0) is None:
                code = os.waitstatus_to_exitcode(status)
                self.exit_codes[pid] = code if code >= 0 else 128 - code
