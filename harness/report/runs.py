"""A stored result, with the name and the times under which the report shows it."""

import datetime
import errno
import functools
import hashlib
import os
import shlex
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from harness.errors import SetupError
from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.report.text import shorten
from harness.results.model import PATCH_NAME, Result
from harness.results.reading import read_result


class ResultGoneError(SetupError):
    """A result was removed or damaged while the report was being built."""


class Facts(NamedTuple):
    """What places a run in the matrix. The runs of a cell mostly share one, so that many fit in memory."""

    scenario: str
    scenario_folder: str | None
    scenario_digest: str | None
    target: str
    setup: "Setup"
    verdict: Verdict
    expected: Verdict | None
    surprise: bool
    unfinished: bool
    attempts: tuple[Verdict, ...]
    chosen_day: str | None
    """The day of dependencies that overrode the scenario's own."""
    follows_the_day: bool
    lock_digest: str
    lock_day: str | None
    emulator: str | None
    materials: str
    """The image and the models."""
    commit: tuple[str, int] | None
    """Its subject and generation."""

    @classmethod
    def of(cls, result: Result) -> Self:
        lock, chosen = result.lock, result.as_of
        day = lock.as_of if lock else chosen
        models = sorted(f"{name} {model.source} {model.revision}" for name, model in result.models.items())
        return cls(
            result.scenario,
            result.scenario_folder,
            result.scenario_digest,
            result.target,
            setup_of(result),
            result.verdict,
            result.expected,
            result.surprise,
            result.unfinished,
            tuple(attempt.verdict for attempt in result.attempts),
            chosen.isoformat() if chosen else None,
            follows_the_day(result),
            lock.digest if lock else "",
            day.isoformat() if day else None,
            result.emulator,
            " ".join([result.image.id if result.image else "", *models]),
            (result.commit.subject, result.commit.generation) if result.commit else None,
        )


def follows_the_day(result: Result) -> bool:
    """As `latest` does. A nightly may pass midnight after it has taken the day."""
    day = result.started.astimezone(datetime.UTC).date()
    return result.as_of is not None and 0 <= (day - result.as_of).days <= 1


@dataclass(slots=True, eq=False)
class Run:
    id: str
    """The same wherever the result is copied to, so that a link to its page lasts."""
    path: str
    """Of its folder."""
    digest: str
    """Of that path and its result.json."""
    started: datetime.datetime
    """In UTC."""
    facts: Facts
    host: str
    brief_reason: str
    kept: Result | None = None
    """A large report holds few of its results, and reads the others again when it needs them."""
    selector: str | None = None
    """What `repro run` takes for the scenario as it ran. None is the copy in the result's folder."""

    @classmethod
    def of(cls, result: Result, folder: Path | str, digest: str = "") -> Self:
        started, host = result.started.astimezone(datetime.UTC), result.machine.host
        identity = (started.isoformat(), result.scenario, result.variant, result.target, host)
        # It may yet gain attempts, and must then get another page.
        text = ascii(identity) + f" after {len(result.attempts)}" * result.unfinished
        name, reason = hashlib.sha256(text.encode()).hexdigest()[:16], shorten(result.reason, 160)
        return cls(name, str(folder), digest, started, Facts.of(result), host, reason, result)

    @property
    def result(self) -> Result:
        return self.kept or _read_again(self.path, self.digest)

    @property
    def folder(self) -> Path:
        return Path(self.path)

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
        return datetime.date.fromisoformat(day) if (day := self.facts.lock_day) else None

    @property
    def lock_digest(self) -> str:
        return self.facts.lock_digest

    @property
    def is_about_engine(self) -> bool:
        return self.facts.verdict in ABOUT_THE_ENGINE

    @property
    def attempt_verdicts(self) -> list[Verdict]:
        return list(self.facts.attempts) or [self.facts.verdict]


@functools.lru_cache(maxsize=256)
def _read_again(path: str, digest: str) -> Result:
    try:
        return read_result(Path(path))
    except ValueError as error:
        raise ResultGoneError(f"{path}: {error}. It changed during the build. Build again.") from None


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


def homes_of(kinds: Iterable[Facts]) -> dict[Facts, Setup]:
    """Give the row of each of one scenario's runs. A run that ended early lacks some of the facts."""
    kinds = list(kinds)
    distinct = sorted({facts.setup for facts in kinds})
    fullest = [one for one in distinct if not any(one != other and one.allows(other) for other in distinct)]
    fitting = {setup: [other for other in fullest if setup.allows(other)] for setup in distinct}

    def home(facts: Facts) -> Setup:
        # What happened on an unknown device must not be put down to one of several.
        is_sure = len(fitting[facts.setup]) == 1 and facts.verdict not in ABOUT_THE_ENGINE
        return fitting[facts.setup][0] if is_sure or not facts.setup.architecture else facts.setup

    return {facts: home(facts) for facts in kinds}


def setup_of(result: Result) -> Setup:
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


def rerun_command(run: Run, selector: str | None = None) -> str:
    """With `selector`, it runs that in place of the scenario as it ran."""
    result = run.result
    scenario = selector or run.selector or f"{run.path}/scenario/{result.scenario}"
    words = ["repro", "run", scenario, "--variant", result.variant]
    if result.target:
        words += ["--at", result.target]
    if result.as_of:
        words += ["--as-of", result.as_of.isoformat()]
    words += (word for setting in result.settings for word in setting)
    words += ["--patch", f"{run.path}/{PATCH_NAME}"] * bool(result.patch)
    words += ["--confine"] * result.confined
    if len(result.attempts) > 1:
        words += ["--attempts", str(len(result.attempts))]
    # Left to itself, a run takes Docker for real devices and a venv for the rest.
    if result.backend and (result.backend != "venv" or result.hardware.needs_devices or result.rehearsal):
        words += ["--backend", result.backend]
    if image := result.image:
        words += ["--image", "official"] if image.name == image.base else ["--base-image", image.base]
    return shlex.join(words)
