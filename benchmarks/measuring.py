"""Run a command, and take its time, its CPU time and its memory."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import REPOSITORY
from tests.support.project import Project

REFERENCE = "34df396"
REPRO = (sys.executable, "-m", "harness")


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    """Of the command and all that it started."""
    megabytes: float
    """The peak of its largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.cpu_seconds:7.2f} s of CPU {self.megabytes:5.0f} MB"


@contextmanager
def temporary_project() -> Iterator[Project]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root, Project(Path(root)) as project:
        yield project


def check_out_reference(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", REFERENCE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        sys.exit(f"This clone lacks commit {REFERENCE}. Run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
    return folder


def command_in(tree: Path) -> list[str | Path]:
    """`repro`, from the checkout at `tree`."""
    return ["env", f"PYTHONPATH={tree}", *REPRO]


def measure(command: Sequence[str | Path], project: Project, *, code: int = 0) -> Measurement:
    """What the command prints is left in the project's root, as `output`."""
    with (log := project.root / "output").open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=project.folder, env=project.environ, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != code:
        sys.exit(f"{command} exited with {process.returncode}:\n{log.read_text()[-3000:]}")
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def median(measurements: Sequence[Measurement]) -> Measurement:
    return sorted(measurements)[len(measurements) // 2]


def describe_machine() -> str:
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    return f"{cores} cores ({platform.machine()}), Python {platform.python_version()}, load {load:.1f}"


def holds(claim: str, condition: bool) -> bool:
    print(f"{'holds ' if condition else 'MISSED'}  {claim}", flush=True)
    return condition
