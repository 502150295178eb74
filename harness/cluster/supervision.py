"""Watch the run from a parent process.

When the head or this host's own node is lost, Ray ends its client on the spot with exit code 1, which from
`repro run` would say that a cell was a surprise.
"""

import atexit
import os
import signal
import threading

from harness.errors import ExitCode, SetupError


def go_on_in_child() -> int | None:
    """Give None in the child, and in the parent the child's exit code. No thread may run yet."""
    farewell, say_farewell = os.pipe()
    parent_gone, parent_lives = os.pipe()
    if (child := os.fork()) == 0:
        os.close(parent_lives)
        os.setpgid(0, 0)  # Ctrl-C reaches it through the parent, and so only once.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, args=[parent_gone], daemon=True).start()
        atexit.register(os.write, say_farewell, b"\0")
        return None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(farewell, False)
    try:
        os.read(farewell, 1)
    except BlockingIOError:
        code = -1
    if code < 0:
        raise SetupError(
            "The run was cut off, as Ray does on losing the head or this host's own node. "
            "Finished cells are stored. Mend the cluster, and pass --resume."
        )
    return code


def _end_with_parent(parent_gone: int) -> None:
    os.read(parent_gone, 1)
    os._exit(ExitCode.INTERRUPTED)
