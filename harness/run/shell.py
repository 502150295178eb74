"""A shell in a cell's sandbox, in place of its steps."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.backends import Driver
from harness.errors import SetupError
from harness.export.commands import shared_variables, shell_commands
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.materials import Materials, snapshot_scenario
from harness.run.placement import place
from harness.run.workspace import open_workspace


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
def open_shell(cell: Cell, bench: Bench, results: Path) -> Iterator[Shell]:
    if lacking := bench.machine.why_not_held(cell.hardware):
        raise SetupError(f"{cell} cannot run here. {lacking} Choose another --variant.")
    with ExitStack() as stack:
        placement = place(cell, bench)
        bench.progress.note(f"Backend: {placement}")
        materials = Materials(
            cell, placement.lock, snapshot_scenario(cell.scenario, bench, results, stack), bench, stack
        )
        runtime = stack.enter_context(placement.open())
        for note in filter(None, (placement.note, runtime.weakness)):
            bench.progress.warn(note)
        workspace = stack.enter_context(open_workspace(cell, materials, runtime, bench))
        prompt = {"PS1": "(repro) $ ", "TERM": os.environ.get("TERM", "dumb")}
        shared = shared_variables(workspace.plan, cell.hardware, workspace.device_numbers)
        job = replace(workspace.job, shell={**workspace.variables, **shared, **prompt})
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(job.shell_socket))
        listener.listen()
        connection = stack.enter_context(_accept(listener, stack.enter_context(runtime.start(job))))
        yield Shell(shell_commands(workspace.plan, cell.hardware, workspace.device_numbers), connection)


def _accept(listener: socket.socket, driver: Driver) -> socket.socket:
    listener.settimeout(0.05)
    while not driver.wait(0):
        try:
            return listener.accept()[0]
        except TimeoutError:
            continue
    raise SetupError(f"The sandbox did not start: {driver.last_words()}. See `repro doctor`.")
