"""Join the user's terminal to a shell or a debugger in a sandbox."""

import os
import select
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from harness.judge.verdicts import Judgement
from harness.run.shell import Shell
from harness.terminal import make_console, plain

_INPUT, _OUTPUT, _ERRORS = 0, 1, 2
_TICK = 0.2


@dataclass(frozen=True)
class Terminal:
    """The user of `--debug` and `--hold`. Standard output may be kept for JSON."""

    keeps_output: bool

    def prompt(self, text: str, check: Callable[[], None]) -> str:
        console = make_console(stderr=True) if self.keeps_output else make_console()
        console.print(plain(text), end="")
        line = b""
        while not line.endswith(b"\n"):  # By the byte: what follows may be for the shell.
            _wait_for([_INPUT], check)
            if not (byte := os.read(_INPUT, 1)):
                break
            line += byte
        if not os.isatty(_INPUT):
            console.print(plain(os.fsdecode(line).rstrip("\n")))
        return os.fsdecode(line)

    def use_shell(self, shell: Shell, judgement: Judgement, check: Callable[[], None]) -> None:
        console = make_console(stderr=self.keeps_output)
        console.print(plain(f"{judgement.verdict}: {judgement.reason}"))
        heading = (
            "# The cell's servers run until you exit. The logs are in ../logs, and these were the steps:"
        )
        console.print(plain(f"{heading}\n", "bold") + plain(f"{shell.commands}\n"))
        relay(shell, _ERRORS if self.keeps_output else _OUTPUT, check)


def relay(shell: Shell, output: int = _OUTPUT, check: Callable[[], object] = bool) -> int:
    """Give the shell's exit code. It gets a terminal of its own, as ours belongs to another session."""
    sys.stdout.flush()
    if not os.isatty(_INPUT):
        shell.start([_INPUT, output, _ERRORS])
        _wait_for([shell.fileno()], check)
        return shell.exit_code()
    with ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)

        def keep_up() -> None:  # Only the main thread could listen for SIGWINCH.
            check()
            termios.tcsetwinsize(ours, termios.tcgetwinsize(_INPUT))

        keep_up()
        stack.callback(termios.tcsetattr, _INPUT, termios.TCSADRAIN, termios.tcgetattr(_INPUT))
        tty.setraw(_INPUT, termios.TCSANOW)
        shell.start([theirs] * 3)
        while (readable := _wait_for([_INPUT, ours, shell.fileno()], keep_up)) != [shell.fileno()]:
            for source, sink in ((_INPUT, ours), (ours, output)):
                if source in readable:
                    _copy(source, sink)
        return shell.exit_code()


def _wait_for(descriptors: list[int], meanwhile: Callable[[], object]) -> list[int]:
    while not (readable := select.select(descriptors, [], [], _TICK)[0]):
        meanwhile()
    return readable


def _copy(source: int, sink: int) -> None:
    data = os.read(source, 4096)
    if not data:
        raise KeyboardInterrupt  # The terminal has hung up.
    while data:
        data = data[os.write(sink, data) :]
