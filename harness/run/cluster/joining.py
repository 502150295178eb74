"""Run cells on the nodes of a Ray cluster. Ray is imported only once a cluster is joined."""

import atexit
import importlib.util
import os
import re
import signal
import socket
import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from harness.errors import ExitCode, SetupError, UsageError

if TYPE_CHECKING:
    from harness.run.cluster.connection import Cluster
    from harness.run.services import Services

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")
_PATIENCE = 10


def join_cluster(address: str, services: "Services") -> AbstractContextManager["Cluster"]:
    """Join a cluster that is running. None is ever started."""
    match = _ADDRESS.fullmatch(address)
    if address != "auto" and not (match and 0 < int(match[2]) < 2**16):
        raise UsageError(
            f"--ray: {address!r} is not a cluster's address. Run on one of its nodes, "
            "and give the HOST:PORT that `ray start --head` printed, or auto."
        )
    if importlib.util.find_spec("ray") is None:
        raise UsageError('--ray needs the extra `ray`. Install it from the checkout: pip install ".[ray]"')
    if match:
        _knock(match[1].strip("[]"), int(match[2]))
    from harness.run.cluster.connection import connect

    return connect(address, services)


def _knock(host: str, port: int) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        socket.create_connection((host, port), timeout=_PATIENCE).close()
    except OSError as error:
        raise SetupError(
            f"No Ray cluster answers at {host}:{port} ({error.strerror or error}). "
            "Start it, or correct --ray."
        ) from None


# Watch the run from a parent process. When the head or this host's own node is lost, Ray ends its client on
# the spot with exit code 1, which from `repro run` would say that a cell was a surprise.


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
