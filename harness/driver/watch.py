"""What all kinds of step share: waiting while watching the servers, and saying whose failure a failure is."""

from __future__ import annotations

import math
import os
import time

from .stacks import take_stacks
from .trees import descendants, is_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .events import Events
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


class Watch:
    def __init__(self, processes: Processes, events: Events, stacks_file: str) -> None:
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
        self._stacks_file = stacks_file
        self._asked = -math.inf

    @property
    def is_ending(self) -> bool:
        return self.cutoff < math.inf

    def now(self) -> float:
        """The clock for timeouts."""
        return time.monotonic() - self.stood_still

    def pause(self, most: float) -> None:
        self.processes.pause(most)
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
            exit_code = self.processes.exit_code(server.pid)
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
        stacks = take_stacks(self._stacks_file, descendants(os.getpid()), self.processes.pause)
        self.events.step(step["id"], stacks=stacks)
        if stacks:
            self._asked = time.monotonic()
        if lost := [stack["pid"] for stack in stacks if not is_running(stack["pid"])]:
            self._blame_asking(f"The process {lost[0]}")

    def _blame_asking(self, who: str) -> None:
        self.events.fault(f"{who} ended as it was asked for its stack. Run again.")

    def start(self, step: Step) -> int:
        try:
            return self.processes.start(
                step["id"], step["command"], step["env"], follow_files=step["follow_files"]
            )
        except OSError as error:
            self.fail(f"The step {step['id']!r} cannot be started: {error}.")

    def blame_helper(self, step: Step, what: str) -> None:
        if step["helper"] and not step["may_fail"]:
            self.events.fault(f"The helper {step['id']!r} {what}. Read its log, and mend the scenario.")
            self.cutoff = time.monotonic()

    def fail(self, message: str) -> NoReturn:
        self.events.fault(message)
        raise StepsEnded
