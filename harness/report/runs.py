"""A stored result, with the name and the times under which the report shows it."""

import datetime
import errno
import hashlib
import os
import shlex
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.results.model import PATCH_NAME, Result


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    id: str
    """The same wherever the result is copied to, so that a link to its page lasts."""
    result: Result
    folder: Path
    started: datetime.datetime
    """In UTC."""

    @classmethod
    def of(cls, result: Result, folder: Path) -> Self:
        started = result.started.astimezone(datetime.UTC)
        identity = (started.isoformat(), result.scenario, result.variant, result.target, result.machine.host)
        # It may yet gain attempts, and must then get another page.
        text = ascii(identity) + f" after {len(result.attempts)}" * result.unfinished
        return cls(hashlib.sha256(text.encode()).hexdigest()[:16], result, folder, started)

    @property
    def page(self) -> str:
        return f"cells/{self.id}.html"

    @property
    def day(self) -> datetime.date:
        return self.started.date()

    @property
    def when(self) -> str:
        return f"{self.started.isoformat(' ')[:16]} UTC"

    @property
    def as_of(self) -> datetime.date | None:
        """The day of its dependencies, whoever chose it."""
        return self.result.lock.as_of if self.result.lock else self.result.as_of

    @property
    def lock_digest(self) -> str:
        return self.result.lock.digest if self.result.lock else ""

    @property
    def is_about_engine(self) -> bool:
        return self.result.verdict in ABOUT_THE_ENGINE

    @property
    def attempt_verdicts(self) -> list[Verdict]:
        return [attempt.verdict for attempt in self.result.attempts] or [self.result.verdict]


# Read the files that a result keeps. It may come from anywhere, and what is read here gets published.

_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def open_kept(folder: Path, *names: str) -> BinaryIO:
    """Open a plain file within a result's folder, through no link, or raise OSError."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for name in names:
            if name == ".." or "/" in name or "\0" in name:
                raise OSError(errno.EINVAL, "Not a file's name")
            descriptor, parent = os.open(name, _NO_LINK, dir_fd=descriptor), descriptor
            os.close(parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a plain file")
    except OSError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def read_kept(folder: Path, *names: str) -> bytes:
    with open_kept(folder, *names) as stream:
        return stream.read()


# What a variant ran on. Results from different devices, architectures or backends never share a row.

_DEVICES = {"cpu": "CPU", "cuda": "CUDA", "ascend": "Ascend"}


class Setup(NamedTuple):
    variant: str
    emulated: bool
    kind: str
    device_model: str
    architecture: str
    backend: str
    profile: str = ""
    """Of an emulated device, if the variant names one."""
    changes: str = ""

    @property
    def hardware(self) -> str:
        """`emulated`, `real` or `cpu`."""
        return "emulated" if self.emulated else "cpu" if self.kind == "cpu" else "real"

    @property
    def device(self) -> str:
        """As in "emulated CUDA", "emulated CUDA h100" or "real NVIDIA H100"."""
        name = self.device_model or _DEVICES.get(self.kind, self.kind)
        return name if self.hardware == "cpu" else f"{self.hardware} {name} {self.profile}".rstrip()

    def allows(self, fuller: "Setup") -> bool:
        pairs = zip(self, fuller, strict=True)
        return self.changes == fuller.changes and all(mine in ("", theirs) for mine, theirs in pairs)


def by_setup(runs: Iterable[Run]) -> dict[Setup, list[Run]]:
    """Share out one scenario's runs, real devices first. A run that ended early lacks some of the facts."""
    own = [(setup_of(run), run) for run in runs]
    distinct = sorted({setup for setup, _ in own})
    fullest = [one for one in distinct if not any(one != other and one.allows(other) for other in distinct)]
    homes = {setup: [other for other in fullest if setup.allows(other)] for setup in distinct}
    rows = defaultdict(list)
    for setup, run in own:
        # What happened on an unknown device must not be put down to one of several.
        is_placed = not setup.architecture or (len(homes[setup]) == 1 and not run.is_about_engine)
        rows[homes[setup][0] if is_placed else setup].append(run)
    return {setup: rows[setup] for setup in sorted(rows, key=lambda setup: (setup.emulated, setup))}


def setup_of(run: Run) -> Setup:
    result = run.result
    architecture = "" if result.verdict in ("skipped", "not-applicable") else result.machine.architecture
    return Setup(
        result.variant,
        result.emulated,
        result.hardware.kind,
        result.device_model or "",
        architecture,
        result.backend or "",
        result.hardware.profile or "",
        result.changes,
    )


# The command that runs a cell again.


def rerun_command(run: Run) -> str:
    result = run.result
    words = ["repro", "run", result.scenario, "--variant", result.variant]
    if result.target:
        words += ["--at", result.target]
    if result.as_of:
        words += ["--as-of", result.as_of.isoformat()]
    words += (word for setting in result.settings for word in setting)
    words += ["--patch", f"reports/cells/{run.folder.name}/{PATCH_NAME}"] * bool(result.patch)
    if len(result.attempts) > 1:
        words += ["--attempts", str(len(result.attempts))]
    # Left to itself, a run takes Docker for real devices and a venv for the rest.
    if result.backend and (result.backend != "venv" or result.hardware.needs_devices):
        words += ["--backend", result.backend]
    if image := result.image:
        words += ["--image", "official"] if image.name == image.base else ["--base-image", image.base]
    return shlex.join(words)
