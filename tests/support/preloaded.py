"""Run `repro` as a fork of a process that has imported it already. Most of a short command is imports.

Each command is still a process of its own, with its own variables, folder, pipes and exit code.
"""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tests.support import REPOSITORY

READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
"""A command that changes one of these variables needs a new Python."""
# What `repro run` imports. The rest is left to each command, so that a missing import still shows.
_MODULES = ("cli.main", "cli.commands", "cli.outcome", "api", "report.site", "environment.index.pages")
_LONGEST_MESSAGE = 1 << 20


class Preloaded:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._socket: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(
        self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float
    ) -> tuple[int, str, str] | None:
        """Give the exit code and both streams, or None while another thread's command runs."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            return self._run(arguments, folder, variables, timeout)
        except BaseException:  # An answer may still be on its way, and must not reach the next command.
            self._cleanup.close()
            self._socket = None
            raise
        finally:
            self._lock.release()

    def _run(
        self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float
    ) -> tuple[int, str, str]:
        self._socket = link = self._socket or self._start(variables)
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(link, [json.dumps([arguments, str(folder), variables]).encode()], writers)
        for writer in writers:
            os.close(writer)
        link.settimeout(timeout)
        pid, pool = int(link.recv(16)), ThreadPoolExecutor(2)
        try:
            streams = [pool.submit(_read, reader) for reader in readers]
            code = int(link.recv(16))
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            pool.shutdown(wait=False)
        return code, streams[0].result(timeout), streams[1].result(timeout)

    def _start(self, variables: Mapping[str, str]) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-m", __name__]
            server = subprocess.Popen(command, cwd=REPOSITORY, env=variables, stdin=theirs.fileno())
        self._cleanup.enter_context(server)
        return self._cleanup.enter_context(ours)  # The server ends when it closes.


def _read(descriptor: int) -> str:
    with os.fdopen(descriptor, encoding="utf-8") as stream:
        return stream.read()


def _serve() -> None:
    """Return in each fork, which is then set up as `python -m harness` would be."""
    for name in _MODULES:
        importlib.import_module(f"harness.{name}")
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as link:
        while True:
            message, streams, _, _ = socket.recv_fds(link, _LONGEST_MESSAGE, 2)
            if not message:
                sys.exit()
            if (pid := os.fork()) == 0:
                break
            for stream in streams:
                os.close(stream)
            link.send(b"%d" % pid)
            link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.setpgid(0, 0)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDWR), *streams]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv[1:], sys.path[0], variables = json.loads(message)
    os.chdir(sys.path[0])
    os.environ.clear()
    os.environ.update(variables)


if __name__ == "__main__":
    _serve()
    sys.modules["harness.cli.main"].main()
