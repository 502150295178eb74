"""Get an entry of the cache, building it if need be, and keep it from eviction while it is used."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from harness.cache.budget import Budget
from harness.cache.entries import KINDS, Entry
from harness.cache.packages import PackageCache
from harness.files import hold
from harness.index import DiskFullError, Uv
from harness.progress import Progress

Build = Callable[[Path], None]


class Cache:
    def __init__(self, root: Path, limit: float, uv: Uv, progress: Progress) -> None:
        self.root = root
        self._progress = progress
        self._packages = PackageCache(uv)
        self._budget = Budget(root, limit, self._packages, progress)
        # One build at a time: two that each saw enough space could fill the disk together. It is re-entrant,
        # because an environment's build may need a wheel's.
        self._build_lock = filelock.FileLock(root / "holds" / "build")

    @contextmanager
    def entry(
        self, kind: str, key: str, build: Build, packages: Mapping[str, int] | None = None
    ) -> Iterator[Path]:
        """Give the entry's folder. `packages` are the pins that `build` installs, with their sizes."""
        assert kind in KINDS
        entry = Entry(self.root, kind, re.sub(r"[^\w.+-]", "_", key))
        with hold(entry.hold_file, shared=True):
            if not entry.is_complete:
                with self._building():
                    if not entry.is_complete:
                        self._build(entry, build, packages)
            entry.mark_used()
            yield entry.folder

    @contextmanager
    def _building(self) -> Iterator[None]:
        try:
            self._build_lock.acquire(blocking=False)
        except filelock.Timeout:
            with self._progress.task("Waiting for another run's build"):
                self._build_lock.acquire()
        try:
            yield
        finally:
            self._build_lock.release()

    def _build(self, entry: Entry, build: Build, packages: Mapping[str, int] | None) -> None:
        if not packages:  # Small: counted and evicted with the rest, but not worth a walk of the whole cache.
            _build_whole(entry, build, {})
            return
        entry.remove()
        self._budget.make_room(packages)
        self._packages.record(packages, whole=False)
        try:
            _build_whole(entry, build, packages)
        except DiskFullError:
            # The estimate was too low, or something else took the space.
            if not self._budget.evict_one(packages):
                self._packages.drop_all_but(())
                raise
            self._build(entry, build, packages)
            return
        self._packages.record(packages, whole=True)
        self._budget.make_room({})


def _build_whole(entry: Entry, build: Build, packages: Mapping[str, int]) -> None:
    entry.remove()
    try:
        entry.folder.mkdir(parents=True)
        build(entry.folder)
        entry.mark_complete(packages)
    except BaseException:
        entry.remove()
        raise
