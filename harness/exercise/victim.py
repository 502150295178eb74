"""A harness of our own to kill: `repro run` on a cell that holds its device."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

_HOLDS = "held: running"
# It must not outlive us either, so it kills itself when our pipe closes.
_MAIN = """
import os, signal, sys, threading
sys.path[:] = sys.argv.pop(1).split(os.pathsep)
threading.Thread(target=lambda: (os.read(0, 1), os.kill(os.getpid(), signal.SIGKILL)), daemon=True).start()
from harness.cli.main import main
main()
"""


@dataclass(frozen=True)
class Victim:
    holds: bool
    """Whether its cell got as far as the step `held`."""
    output: str
    mark: str
    """A variable of its cell's steps, as NAME=VALUE."""


@contextmanager
def killed_afterwards(arguments: Sequence[str], on_line: Callable[[str], None]) -> Iterator[Victim]:
    """Run `repro run` until its cell holds or ends. It gets SIGKILL when the context ends."""
    mark = f"REPRO_EXERCISE={os.urandom(8).hex()}"
    with subprocess.Popen(
        [sys.executable, "-c", _MAIN, os.pathsep.join(sys.path), "run", *arguments, "--env", mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            lines, holds = [], False
            while not holds and (line := process.stdout.readline()):
                lines.append(line)
                on_line(line.strip())
                holds = _HOLDS in line
            yield Victim(holds, "".join(lines), mark)
        finally:
            process.kill()
