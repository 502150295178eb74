"""What every backend offers."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness import locations
from harness.environment import Lock

DRIVER = locations.PACKAGE / "driver"


@dataclass(frozen=True)
class Job:
    """One run of the driver. Every path is the same inside the sandbox and outside."""

    folder: Path
    """Holds the job's file, and whatever the driver and the steps write."""
    temporary: Path
    steps: Sequence[Mapping[str, object]] = ()
    read_only: Sequence[Path] = ()
    network: bool = False

    @property
    def file(self) -> Path:
        return self.folder / "job.json"

    @property
    def events(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    def write(self, isolation: Mapping[str, object]) -> None:
        """Write the driver's input. `isolation` says what it has to set up from within."""
        for folder in (self.logs, self.scratch, self.home):
            folder.mkdir(exist_ok=True)
        paths = {"events": self.events, "logs": self.logs, "scratch": self.scratch}
        self.file.write_text(json.dumps({"steps": self.steps, "isolation": isolation, **paths}, default=str))


class Driver(Protocol):
    """A running driver. Leaving its context ends it, and all that it started."""

    def wait(self, seconds: float) -> bool:
        """Wait a little, and say whether it has ended."""

    def stop(self) -> None:
        """Ask it to end the cell now."""

    def memory_kills(self) -> int:
        """Goes up when the kernel kills, for lack of memory, what may be one of its processes."""

    def last_words(self) -> str:
        """What it printed, which is nothing unless it failed."""


class Runtime(Protocol):
    """A built environment, kept from eviction while its context lasts."""

    @property
    def python_version(self) -> str: ...

    @property
    def variables(self) -> Mapping[str, str]:
        """What steps need in order to run in it."""

    @property
    def weakness(self) -> str | None:
        """Why cells cannot have a network and processes of their own, if they cannot."""

    def start(self, job: Job) -> AbstractContextManager[Driver]: ...


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def open(self, lock: Lock) -> AbstractContextManager[Runtime]: ...
