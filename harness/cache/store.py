"""Get an entry of the cache, building it if need be, and keep it from eviction while it is used."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock

from harness.cache.budget import Budget, Images
from harness.cache.entries import KINDS, Entry
from harness.cache.packages import PackageCache
from harness.files import hold
from harness.index import DiskFullError, Uv
from harness.progress import Progress

Build = Callable[[Path], None]


class Cache:
    def __init__(
        self, root: Path, limit: float, uv: Uv, progress: Progress, images: Callable[[], Images] | None = None
    ) -> None:
        self.root = root
        self._progress = progress
        self._packages = PackageCache(uv)
        self.budget = Budget(root, limit, self._packages, progress, images)
        # One build at a time: two that each saw enough space could fill the disk together. It is re-entrant,
        # because an environment's build may need a wheel's.
        self._build_lock = filelock.FileLock(root / "holds" / "build")

    @contextmanager
    def entry(
        self,
        kind: str,
        key: str,
        build: Build,
        packages: Mapping[str, int] | None = None,
        *,
        label: str = "",
        is_intact: Callable[[Path], bool] = bool,
    ) -> Iterator[Path]:
        """Give the entry's folder.

        `packages` are the pins that `build` installs, with their sizes. `is_intact` says whether what
        the entry relies on outside its folder is still there.
        """
        assert kind in KINDS
        entry = Entry(self.root, kind, re.sub(r"[^\w.+-]", "_", key))

        def is_built() -> bool:
            return entry.is_complete and is_intact(entry.folder)

        with hold(entry.hold_file, shared=True):
            if not is_built():
                with self._building(unless=is_built):
                    if not is_built():
                        self._build(entry, build, packages, label)
            entry.mark_used()
            yield entry.folder

    def make_room(self, size: float, while_building: float) -> None:
        with self._building():
            self.budget.make_room_for(size, while_building)

    def free(self, keep: float = 0) -> None:
        """Evict what is not in use until at most `keep` bytes are left."""
        with self._building():
            while self.budget.usage() > keep and self.budget.evict_one({}):
                pass
            if self.budget.usage() > keep:
                self._packages.drop_all()

    @contextmanager
    def _building(self, unless: Callable[[], bool] = bool) -> Iterator[None]:
        """Hold the build lock, or stop waiting for it once another run has built what was wanted."""
        is_held = self._try_lock(0)
        if not is_held:
            with self._progress.task("Waiting for another run's build"):
                while not (is_held := self._try_lock(1)) and not unless():
                    pass
        try:
            yield
        finally:
            if is_held:
                self._build_lock.release()

    def _try_lock(self, seconds: float) -> bool:
        try:
            self._build_lock.acquire(timeout=seconds)
        except filelock.Timeout:
            return False
        return True

    def _build(self, entry: Entry, build: Build, packages: Mapping[str, int] | None, label: str) -> None:
        if not packages:  # Small: counted and evicted with the rest, but not worth a walk of the whole cache.
            _build_whole(entry, build, {}, label)
            return
        entry.remove()
        self.budget.make_room(packages)
        self._packages.record(packages, whole=False)
        try:
            _build_whole(entry, build, packages, label)
        except DiskFullError:
            # The estimate was too low, or something else took the space.
            if not self.budget.evict_one(packages):
                self._packages.drop_all_but(())
                raise
            self._build(entry, build, packages, label)
            return
        self._packages.record(packages, whole=True)
        self.budget.make_room({})


def _build_whole(entry: Entry, build: Build, packages: Mapping[str, int], label: str) -> None:
    entry.remove()
    try:
        entry.folder.mkdir(parents=True)
        build(entry.folder)
        entry.mark_complete(packages, label)
    except BaseException:
        entry.remove()
        raise
