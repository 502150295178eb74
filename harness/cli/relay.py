"""Join the user's terminal to a shell in a sandbox."""

import os
import select
import signal
import sys
import termios
import tty
from contextlib import ExitStack

from harness.run.shell import Shell

_INPUT, _OUTPUT, _ERRORS = 0, 1, 2


def relay(shell: Shell) -> int:
    """Give the shell's exit code. It gets a terminal of its own, as ours belongs to another session."""
    sys.stdout.flush()
    if not os.isatty(_INPUT):
        shell.start([_INPUT, _OUTPUT, _ERRORS])
        return shell.exit_code()
    with ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)

        def copy_size(*_: object) -> None:
            termios.tcsetwinsize(ours, termios.tcgetwinsize(_INPUT))

        copy_size()
        stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, copy_size))
        stack.callback(termios.tcsetattr, _INPUT, termios.TCSADRAIN, termios.tcgetattr(_INPUT))
        tty.setraw(_INPUT, termios.TCSANOW)
        shell.start([theirs] * 3)
        while (readable := select.select([_INPUT, ours, shell.fileno()], [], [])[0]) != [shell.fileno()]:
            for source, sink in ((_INPUT, ours), (ours, _OUTPUT)):
                if source in readable:
                    _copy(source, sink)
        return shell.exit_code()


def _copy(source: int, sink: int) -> None:
    data = os.read(source, 4096)
    if not data:
        raise KeyboardInterrupt  # The terminal has hung up.
    while data:
        data = data[os.write(sink, data) :]
