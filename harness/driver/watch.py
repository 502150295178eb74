"""What all kinds of step share: waiting while watching the servers, and saying whose failure a failure is."""

from __future__ import annotations

import math
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .events import Events, Moment
    from .host import Host
    from .processes import Processes
    from .servers import Server

    Step = dict[str, Any]

# After a server's death this adds to the last probe and the settling, and a cell must end within 2 s of it.
_GRACE = 1.0  # For the remaining steps together: most of them fail at once, and that is evidence.
# The request for a stack wakes a process from `signal.pause()`, and faulthandler can crash on frames that
# another thread is changing. So a clean exit or a segmentation fault this soon after it may be our doing.
_AFTER_ASKING = 1.0
_EXITS_WE_CAN_CAUSE = (0, -11, 128 + 11)


class StepsEnded(Exception):
    """No further step can be run."""


class HostLost(Exception):
    """Another host no longer answers. What the cell did after `since` may be owed to that."""

    def __init__(self, message: str, since: Moment) -> None:
        super().__init__(message)
        self.since = since


class Watch:
    def __init__(self, processes: Processes, events: Events, hosts: list[Host]) -> None:
        """`processes` are those of the first host, which this driver is on."""
        self.hosts = hosts
        self.catch_up: Callable[[], None] = lambda: None
        """Fetches the other hosts' logs and exit codes."""
        self.processes = processes
        self.events = events
        self.servers: list[Server] = []
        """Those that no step has stopped."""
        self.cutoff = math.inf
        self.saw_trouble = False
        self.last_action = 0.0
        """When the last step ended that could have set off a crash."""
        self.chores: list[Callable[[], None]] = []
        """Done after every pause."""
        self.stood_still = 0.0
        """The seconds that processes have spent in the debugger."""
        self._asked = -math.inf

    @property
    def is_ending(self) -> bool:
        return self.cutoff < math.inf

    def now(self) -> float:
        """The clock for timeouts."""
        return time.monotonic() - self.stood_still

    def has_processes(self) -> bool:
        return any(host.has_processes() for host in self.hosts)

    def rest(self, most: float = math.inf) -> None:
        """Sleep until something may have changed, and take in what has."""
        self.processes.pause(most)
        self.catch_up()

    def pause(self, most: float) -> None:
        self.rest(most)
        self.note_deaths()
        for chore in [*self.chores]:
            chore()

    def wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Wait for a step, and say whether it ended in time."""
        deadline = self.now() + timeout
        while not condition():
            now = self.now()
            if now >= deadline:
                return False
            if time.monotonic() >= self.cutoff:
                raise StepsEnded
            self.pause(deadline - now)
        return True

    def note_deaths(self) -> None:
        for server in self.servers:
            exit_code = server.host.exit_code(server.pid)
            if exit_code is not None and not server.has_died:
                server.has_died = self.saw_trouble = True
                self.events.step(server.step["id"], exit_code=exit_code, died=time.monotonic())
                self.blame_helper(server.step, f"exited with code {exit_code}")
                if exit_code in _EXITS_WE_CAN_CAUSE and time.monotonic() < self._asked + _AFTER_ASKING:
                    self._blame_asking(f"The server {server.step['id']!r}")
                if not server.step["may_fail"]:
                    self.cutoff = min(self.cutoff, time.monotonic() + _GRACE)

    def note_hang(self, step: Step) -> None:
        """Keep the stack of every Python process as the step's evidence."""
        stacks, lost = [], []
        for number, host in enumerate(self.hosts):
            found = host.stacks()
            stacks += [{**stack, "host": number} for stack in found]
            pids = [stack["pid"] for stack in found]
            lost += sorted(set(pids).difference(host.running(pids)))
        self.events.step(step["id"], stacks=stacks)
        if stacks:
            self._asked = time.monotonic()
        if lost:
            self._blame_asking(f"The process {lost[0]}")

    def _blame_asking(self, who: str) -> None:
        self.events.fault(f"{who} ended as it was asked for its stack. Run again.")

    def start(self, step: Step) -> int:
        try:
            return self.hosts[step["host"]].start(step["id"])
        except OSError as error:
            self.fail(f"The step {step['id']!r} cannot be started: {error}.")

    def blame_helper(self, step: Step, what: str) -> None:
        if step["helper"] and not step["may_fail"]:
            self.events.fault(f"The helper {step['id']!r} {what}. Read its log, and mend the scenario.")
            self.cutoff = time.monotonic()

    def fail(self, message: str) -> NoReturn:
        self.events.fault(message)
        raise StepsEnded
