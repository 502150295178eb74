"""A shell in a cell's sandbox, with the cell's steps as commands to paste."""

import os
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import SetupError, UsageError
from harness.run.cell import Cell
from harness.run.materials import Materials, snapshot_cell
from harness.run.placement import place
from harness.run.services import Services
from harness.run.variables import step_variables
from harness.run.workspace import Workspace, open_workspace
from harness.sandbox.job import Driver
from harness.scenario.format import Hardware
from harness.scenario.plan import (
    Plan,
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)

# A plan as commands for a shell.


def shared_variables(plan: Plan, hardware: Hardware, devices: Sequence[int]) -> dict[str, str]:
    """Those that every process of the plan is given."""
    each = [
        step_variables(step, hardware, devices)
        for step in plan.steps
        if isinstance(step, PlannedServe | PlannedRun)
    ]
    return (
        {name: value for name, value in each[0].items() if all(other.get(name) == value for other in each)}
        if each
        else {}
    )


def shell_commands(plan: Plan, hardware: Hardware, devices: Sequence[int]) -> str:
    """For a shell that has the shared variables set."""
    shared = shared_variables(plan, hardware, devices)
    named = {step.server for step in plan.steps if isinstance(step, PlannedMemory | PlannedStop)}
    groups = {step.id: f"server_{number}" for number, step in enumerate(plan.steps, 1) if step.id in named}
    lines = []
    for step in plan.steps:
        lines.append(f"# {step.id}{_remark(step)}")
        if isinstance(step, PlannedServe | PlannedRun):
            own = {
                name: value
                for name, value in step_variables(step, hardware, devices).items()
                if name not in shared
            }
            lines.append(_process(step, own) + (f" {groups[step.id]}=$!" if step.id in groups else ""))
        elif isinstance(step, PlannedMemory):
            lines.append(f'ps -o pid,rss,args -p "$(pgrep -d, -g "${groups[step.server]}")"')
        elif isinstance(step, PlannedStop):
            lines.append(f'kill -TERM "-${groups[step.server]}"; wait "${groups[step.server]}"')
        else:
            lines.append(_curl(step) if isinstance(step, PlannedRequest) else f"sleep {step.seconds:g}")
    return "\n".join(lines)


def _remark(step: PlannedStep) -> str:
    if isinstance(step, PlannedServe):
        return f": a server, on port {step.port}"
    if isinstance(step, PlannedRequest) and step.count:
        return f": {step.count} times, {step.concurrency} at once"
    return ""


def _process(step: PlannedServe | PlannedRun, variables: Mapping[str, str]) -> str:
    command = step.command.strip()
    closing = "\n)" if "#" in command or "\n" in command else ")"  # Not within a comment or a here-document.
    if variables:
        command = f"export {shlex.join(f'{name}={value}' for name, value in variables.items())}; {command}"
    if isinstance(step, PlannedServe):
        return f"( {command}{closing} &"
    return f"( {command}{closing}" if variables else command


def _curl(step: PlannedRequest) -> str:
    words = ["curl", "--globoff", f"http://127.0.0.1:{step.port}{step.path}"]
    data = f"@{step.body}" if step.body else step.payload
    headers = step.headers if data is None else {"Content-Type": "application/json", **step.headers}
    words += (word for name, value in headers.items() for word in ("-H", f"{name}: {value}"))
    words += ["--max-time", f"{step.leave_after:g}"] if step.leave_after else []
    return shlex.join(words if data is None else [*words, "--data-binary", data]) + " &" * step.background


# A shell in a cell's sandbox, in place of its steps.


@dataclass(frozen=True)
class Shell:
    commands: str
    """The cell's steps, to type or paste."""
    _connection: socket.socket

    def start(self, streams: Sequence[int]) -> None:
        """Start it on these three descriptors."""
        socket.send_fds(self._connection, [b"\0"], streams)

    def fileno(self) -> int:
        """Readable once it has ended."""
        return self._connection.fileno()

    def exit_code(self) -> int:
        if code := self._connection.recv(1):
            return code[0]
        raise SetupError("The sandbox ended before its shell did. Check that the environment has /bin/sh.")


@contextmanager
def open_shell(cell: Cell, services: Services, results: Path) -> Iterator[Shell]:
    if lacking := services.machine.why_not_held(cell.hardware):
        raise SetupError(f"{cell} cannot run here. {lacking} Choose another --variant.")
    if cell.hardware.hosts > 1:
        raise UsageError(f"A shell is on one host, and {cell} has {cell.hardware.hosts}. Use `repro run`.")
    with ExitStack() as stack:
        placement = place(cell, services)
        services.progress.note(f"Backend: {placement}")
        materials = Materials(
            cell, placement.lock, snapshot_cell(cell, services, results, stack), services, stack, [results]
        )
        runtime = stack.enter_context(placement.open())
        for note in filter(None, (placement.note, runtime.isolation_warning)):
            services.progress.warn(note)
        workspace = stack.enter_context(open_workspace(cell, materials, runtime, services))
        job = replace(workspace.job, shell=shell_variables(workspace, cell.hardware))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(job.shell_socket))
        listener.listen()
        connection = stack.enter_context(accept(listener, stack.enter_context(runtime.start(job))))
        yield Shell(shell_commands(workspace.plan, cell.hardware, workspace.device_numbers), connection)


def shell_variables(workspace: Workspace, hardware: Hardware) -> dict[str, str]:
    shared = shared_variables(workspace.plan, hardware, workspace.device_numbers)
    return {**workspace.variables, **shared, "PS1": "(repro) $ ", "TERM": os.environ.get("TERM", "dumb")}


def accept(listener: socket.socket, driver: Driver) -> socket.socket:
    listener.settimeout(0.05)
    while not driver.wait(0):
        try:
            return listener.accept()[0]
        except TimeoutError:
            continue
    raise SetupError(f"The sandbox did not start: {driver.last_words()}. See `repro doctor`.")
