"""Keep the kernels that a cell on real devices compiles for the next cell of its environment.

A set of kernels is an entry of the cache. One cell uses it at a time, always at the same path, because
compilers note their paths. Only what a passing attempt has written stays. docs/hardware.md has the rules.
"""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.environment.cache.entries import Entry, list_entries
from harness.files import digest_value, disk_usage, hold_if_free, write_whole
from harness.host import ImageFacts
from harness.run.record import CellRecord
from harness.run.services import Services
from harness.sandbox.devices import Device
from harness.sandbox.job import Driver, Job, Runtime

_KIND = "kernels"
_SHARE_OF_BUDGET = 0.1


class Kernels:
    """One set, which is ours alone for now."""

    def __init__(self, entry: Entry, label: str) -> None:
        self._entry, self._label = entry, label
        self._list = entry.folder / "files.json"
        self.folder = entry.folder / "kept"
        self._roll_back()  # Its last cell may have been killed.
        self.was_warm = bool(self._files())

    def settle(self, *, has_passed: bool, is_suspect: bool) -> None:
        """After a suspect attempt, the kernels that it started with go too."""
        with suppress(OSError):
            if has_passed and (files := self._files()):
                write_whole(self._list, json.dumps(files))
                self._entry.mark_complete((), self._label)
            elif has_passed or is_suspect or not self.was_warm:
                self._entry.remove()
            else:
                self._roll_back()

    def _files(self) -> dict[str, list[int]]:
        """The size and the time of each, by its path."""
        paths = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        return {str(path): [(found := path.lstat()).st_size, found.st_mtime_ns] for path in paths}

    def _roll_back(self) -> None:
        """Remove what has been written since the last pass. A compiler may have been stopped halfway."""
        whole: dict[str, list[int]] = {}
        with suppress(OSError, ValueError):
            whole = json.loads(self._list.read_bytes()) if self._entry.is_complete else {}
        for path, facts in self._files().items():
            if whole.get(path) != facts:
                Path(path).unlink()
        for parent, _, _ in os.walk(self.folder, topdown=False):
            with suppress(OSError):  # DeepGEMM takes an empty folder for a damaged kernel.
                Path(parent).rmdir()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._entry.mark_used()


@dataclass(frozen=True)
class KeepingRuntime:
    """A runtime whose compilers write to a set of kernels."""

    runtime: Runtime
    kernels: Kernels
    folders: Mapping[str, str]
    """The subfolder for each variable."""

    @property
    def python_version(self) -> str:
        return self.runtime.python_version

    @property
    def image(self) -> ImageFacts | None:
        return self.runtime.image

    @property
    def isolation_warning(self) -> str | None:
        return self.runtime.isolation_warning

    def device_numbers(self, devices: Sequence[Device]) -> list[int]:
        return self.runtime.device_numbers(devices)

    def variables(self, devices: Sequence[Device]) -> Mapping[str, str]:
        """An image that names such a folder itself may have compiled kernels there."""
        ours = {name: str(self.kernels.folder / inner) for name, inner in self.folders.items()}
        return {**ours, **self.runtime.variables(devices)}

    def start(self, job: Job) -> AbstractContextManager[Driver]:
        return self.runtime.start(replace(job, writable=[*job.writable, self.kernels.folder]))


@contextmanager
def keeping_kernels(
    record: CellRecord, runtime: Runtime, services: Services
) -> Iterator[KeepingRuntime | None]:
    """None where the next attempt must compile its own."""
    cell, lock = record.cell, record.lock
    folders = services.recipes.kernel_folders(lock.versions, cell.device) if lock else {}
    document = cell.scenario.document
    stays_apart = cell.confined or document.slowdown or document.attempts > 1 or cell.hardware.hosts > 1
    if not (lock and folders and cell.hardware.needs_devices) or stays_apart or record.needs_confirming():
        yield None
        return
    driver = services.machine.inventory(cell.hardware.kind).driver
    built_from = [lock.installed_digest, lock.patch and lock.patch.digest, runtime.image and runtime.image.id]
    key = digest_value([built_from, record.device_model, driver, services.machine.is_real])
    with _free_entry(services.cache.root, key) as entry:
        yield KeepingRuntime(runtime, Kernels(entry, f"{cell.target} on {record.device_model}"), folders)
    _trim(services.cache.root, services.cache.budget.limit * _SHARE_OF_BUDGET)


@contextmanager
def _free_entry(root: Path, key: str) -> Iterator[Entry]:
    """Cells that run side by side each get a set of their own."""
    for number in itertools.count():
        entry = Entry(root, _KIND, f"{key}-{number}")
        with ExitStack() as held:
            if held.enter_context(hold_if_free(entry.hold_file)):
                yield entry
                return


def _trim(root: Path, limit: float) -> None:
    """A night in official images builds nothing, so nothing else would evict them."""
    with suppress(OSError):
        sizes = {entry: disk_usage(entry.folder) for entry in list_entries(root) if entry.kind == _KIND}
        excess = sum(sizes.values()) - limit
        for entry, size in sizes.items():
            if excess > 0 and entry.remove_if_unused():
                excess -= size
