"""Open a shell in the sandbox, on the terminal that the host hands over through a socket."""

from __future__ import annotations

import fcntl
import os
import select
import shutil
import socket
import subprocess
import termios
from contextlib import suppress

from .logs import Logs, LogsLost

_HOST = 0


def run_shell(socket_path: str, env: dict[str, str], logs: Logs) -> None:
    def is_stopped() -> bool:
        with suppress(LogsLost):
            logs.drain()  # A held server would block on a full pipe.
        return bool(select.select([_HOST], [], [], 0.05)[0])

    bash = shutil.which("bash", path=env.get("PATH"))
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(socket_path)
        while not select.select([host], [], [], 0)[0]:
            if is_stopped():
                return
        _, streams, _, _ = socket.recv_fds(host, 1, 3)
        shell = subprocess.Popen(
            [bash, "--norc"] if bash else ["/bin/sh"],
            env=env,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        while shell.poll() is None:
            if is_stopped():
                return
        host.sendall(bytes([shell.returncode if shell.returncode >= 0 else 128 - shell.returncode]))


def _take_terminal() -> None:
    """Without a controlling terminal there is no Ctrl-C, and no job control."""
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
