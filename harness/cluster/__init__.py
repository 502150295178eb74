"""Run cells on the nodes of a Ray cluster. Ray is imported only once a cluster is joined."""

import importlib.util
import re
import socket
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from harness.errors import SetupError, UsageError

if TYPE_CHECKING:
    from harness.cluster.connection import Cluster
    from harness.run import Bench

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")
_PATIENCE = 10


def join_cluster(address: str, bench: "Bench") -> AbstractContextManager["Cluster"]:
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
    from harness.cluster.connection import connect

    return connect(address, bench)


def _knock(host: str, port: int) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        socket.create_connection((host, port), timeout=_PATIENCE).close()
    except OSError as error:
        raise SetupError(
            f"No Ray cluster answers at {host}:{port} ({error.strerror or error}). "
            "Start it, or correct --ray."
        ) from None
