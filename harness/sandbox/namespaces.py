"""Run the driver on this host, in namespaces of its own where the kernel allows them."""

import functools
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.errors import SetupError
from harness.files import owned_folder
from harness.host import count_kills, find_kill_counter
from harness.sandbox.job import DRIVER, Job, driver_arguments
from harness.sandbox.view import describe_view

_NAMESPACES = ("--pid", "--fork", "--kill-child", "--mount-proc", "--ipc")
_OWN_NETWORK = ("--net", "--uts")
_TEARDOWN_PATIENCE = 40
_our_kill_counter = functools.cache(find_kill_counter)


class LocalDriver:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._output = b""
        self._kill_counter = _our_kill_counter()
        self._kills_before = count_kills(self._kill_counter)

    def wait(self, seconds: float) -> bool:
        # Its output ends when it does. Popen.wait would poll, and be up to 50 ms late.
        assert self._process.stdout is not None
        deadline = time.monotonic() + seconds
        watched = select.poll()
        watched.register(self._process.stdout, select.POLLIN)
        while self._process.returncode is None and watched.poll(1000 * max(0, deadline - time.monotonic())):
            data = os.read(self._process.stdout.fileno(), 65536)
            self._output += data
            if not data:
                self._process.wait()
        return self._process.returncode is not None

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def memory_kills(self) -> int:
        return count_kills(self._kill_counter) - self._kills_before

    def last_words(self) -> str:
        return self._output.decode(errors="replace").strip().rpartition("\n")[2]


@dataclass(frozen=True)
class Sandbox:
    unshare: tuple[str, ...] | None
    """The command that makes the namespaces, or None if the kernel refuses them."""
    refusal: str | None = None

    @classmethod
    def probe(cls, scratch: Path) -> Self:
        """Find out what works by trying it: containers and security modules each refuse another part."""
        ways = [("unshare",)] * (os.geteuid() == 0) + [("unshare", "--user", "--map-root-user")]
        refusal = None
        for sandbox in map(cls, ways):
            if (refusal := sandbox.try_out(scratch)) is None:
                return sandbox
        return cls(None, refusal)

    def try_out(self, scratch: Path, *, confined: bool = False) -> str | None:
        """Run a job with no steps, and say why it failed, if it did."""
        with owned_folder(scratch, "probe-") as folder:
            job = Job(folder, folder / "scratch", read_only=[DRIVER], confined=confined)
            try:
                with self.start(job, writable=()) as driver:
                    driver.stop()
                    if driver.wait(_TEARDOWN_PATIENCE) and job.events.exists():
                        return None
                    return driver.last_words() or "no reason given"
            except FileNotFoundError:
                return "the program unshare is missing"

    @contextmanager
    def start(self, job: Job, writable: Sequence[Path]) -> Iterator[LocalDriver]:
        """What a confined job writes to `writable` goes when it ends."""
        own_network = self.unshare is not None and not job.network
        if job.confined:
            if not own_network:
                raise SetupError("A confined cell needs namespaces, and has no network. See `repro doctor`.")
            job.make_folders()
            job.write({"own_network": True, "own_mounts": False, "view": describe_view(job, *writable)})
        else:
            job.write(
                {
                    "own_network": own_network,
                    "own_mounts": self.unshare is not None,
                    "read_only": job.read_only,
                    "writable": [job.folder, job.temporary, *writable],
                }
            )
        prefix = [*self.unshare, *_NAMESPACES, *_OWN_NETWORK * own_network] if self.unshare else []
        # In a session of its own, Ctrl-C and a kill of our group miss the driver. It learns of either when
        # its standard input closes, and then ends everything that it started.
        with subprocess.Popen(
            [*prefix, sys.executable, *driver_arguments(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
            start_new_session=True,
        ) as process:
            driver = LocalDriver(process)
            try:
                yield driver
            finally:
                driver.stop()
                if not driver.wait(_TEARDOWN_PATIENCE):
                    process.kill()
