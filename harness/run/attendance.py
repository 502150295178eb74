"""`--debug` and `--hold`: a user who attends a cell as it runs."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from harness.driver import debugger
from harness.judge.evidence import by_lines
from harness.judge.verdicts import Judgement
from harness.patience import OutOfPatience, find
from harness.run.follow import Recorder
from harness.run.shell import Shell, accept, shell_commands, shell_variables
from harness.run.workspace import Workspace
from harness.sandbox.job import Driver, Job
from harness.scenario.format import Hardware, Symptom
from harness.tracebacks.scanner import Scanner


class User(Protocol):
    """`check` raises once the run has been interrupted."""

    def prompt(self, text: str, check: Callable[[], None]) -> str:
        """Show the debugger's text, and give the next line. It is empty at the end of input."""

    def use_shell(self, shell: Shell, judgement: Judgement, check: Callable[[], None]) -> None: ...


@dataclass(frozen=True)
class Attendance:
    user: User
    debug: bool
    hold: bool


@dataclass
class Visit:
    """What has happened so far, in all the attempts of one cell."""

    attendance: Attendance
    symptom: Symptom
    check: Callable[[], None]
    has_stopped: bool = False
    has_met_symptom: bool = False
    has_left: bool = False
    has_held: bool = False

    def prepare(self, workspace: Workspace, hardware: Hardware) -> Job:
        job = workspace.job
        if self.attendance.debug:
            added = debugger.variables(str(job.temporary))
            steps: list[Any] = list(job.steps)
            steps = [{**step, "env": {**step["env"], **added}} if "env" in step else step for step in steps]
            job = replace(job, steps=steps, debug_mark=job.temporary / debugger.MARK)
        if self.attendance.hold and not self.has_held:
            job = replace(job, held_shell=shell_variables(workspace, hardware))
        return job

    def answer(self, question: dict[str, str]) -> object:
        """The other side is `harness.driver.debugger`."""
        if "leaving" in question:
            self.has_left = True
        if self.has_left:
            return None
        if "prompt" in question:
            self.has_stopped = True
            return self.attendance.user.prompt(question["prompt"], self.check)
        return "breakpoint" in question or self._is_wanted(question["traceback"])

    def _is_wanted(self, text: str) -> bool:
        symptom = self.symptom
        if not symptom.shows_in_logs:
            return True
        if self.has_met_symptom:  # Each rank may raise it, and each layer above may print it again.
            return False
        if symptom.names_traceback:
            scanner = Scanner()
            found = (*scanner.feed(text), *scanner.peek())
            keys = symptom.exception, symptom.message, symptom.function
            self.has_met_symptom = any(item.matches(*keys) for item in found)
        elif symptom.log:
            with suppress(OutOfPatience):
                self.has_met_symptom = bool(find(symptom.log, by_lines(text)))
        return self.has_met_symptom


class AttendedDriver:
    """It answers the debugger while it is waited for. If it is held, it counts as ended with its steps."""

    def __init__(
        self, visit: Visit, job: Job, driver: Driver, recorder: Recorder, calls: socket.socket
    ) -> None:
        self._visit = visit
        self._job = job
        self._driver = driver
        self._recorder = recorder
        self._calls = calls
        self.memory_kills = driver.memory_kills
        self.last_words = driver.last_words

    def wait(self, seconds: float) -> bool:
        with suppress(BlockingIOError, ConnectionError):  # No process calls, or the one that did has died.
            while True:
                with self._calls.accept()[0] as connection, connection.makefile("rw") as stream:
                    while line := stream.readline():
                        print(json.dumps(self._visit.answer(json.loads(line))), file=stream, flush=True)
        return (self._job.held_shell is not None and self._recorder.saw_end) or self._driver.wait(seconds)

    def stop(self) -> None:
        if self._job.held_shell is None:
            self._driver.stop()
        else:
            self._job.end_mark.touch()


@contextmanager
def attend(
    visit: Visit,
    workspace: Workspace,
    hardware: Hardware,
    start: Callable[[Job], Any],
    recorder: Recorder,
) -> Iterator[tuple[Driver, Callable[[Judgement], None]]]:
    """Start the driver. Give it, and what to call with the judgement while the servers still run."""
    job = visit.prepare(workspace, hardware)

    def hold(judgement: Judgement) -> None:
        if job.held_shell is not None and judgement.verdict != "passed" and not driver.wait(0):
            visit.has_held = True
            commands = shell_commands(workspace.plan, hardware, workspace.device_numbers)
            with accept(shells, driver) as connection:
                visit.attendance.user.use_shell(Shell(commands, connection), judgement, visit.check)

    with ExitStack() as stack:
        calls = stack.enter_context(_listen(job.temporary / debugger.SOCKET))
        shells = stack.enter_context(_listen(job.shell_socket))
        driver = stack.enter_context(start(job))
        yield AttendedDriver(visit, job, driver, recorder, calls), hold


def _listen(path: Path) -> socket.socket:
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    listener.setblocking(False)
    return listener
