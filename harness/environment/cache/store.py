"""Get an entry of the cache, building it if need be, and keep it from eviction while it is used."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import filelock

from harness.environment.cache import entries
from harness.environment.cache.budget import Budget, Images, PackageCache
from harness.environment.cache.entries import KINDS, Entry
from harness.environment.index.uv import DiskFullError, Uv
from harness.files import hold
from harness.progress import Progress

Build = Callable[[Path], None]
FindDamage = Callable[[Path], list[str]]
"""Gives the files in an entry's folder that are missing or changed."""
DamageCheck = Callable[[], str | None]
"""Says what is damaged, if anything is, and sees to it that the next to use it gets it whole."""

_checks: ContextVar[list[DamageCheck] | None] = ContextVar("checks", default=None)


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
        find_damage: FindDamage = entries.damaged_files,
    ) -> Iterator[Path]:
        """Give the entry's folder.

        `packages` are the pins that `build` installs, with their sizes. `is_intact` says whether what
        the entry relies on outside its folder is still there. `find_damage` is slower, and is left
        for a cell that has not passed.
        """
        assert kind in KINDS
        entry = Entry(self.root, kind, re.sub(r"[^\w.+-]", "_", key))

        def is_built() -> bool:
            return entry.is_complete and is_intact(entry.folder)

        with hold(entry.hold_file, shared=True):
            if self._build_lock.is_locked and entry.is_complete:  # What is being built would inherit damage.
                _check(entry, entry.build_id, find_damage)
            if not is_built():
                with self._building(unless=is_built):
                    if not is_built():
                        self._build(entry, build, packages, label)
            entry.mark_used()
            self.add_check(partial(_check, entry, entry.build_id, find_damage))
            yield entry.folder

    @contextmanager
    def watching(self) -> Iterator[DamageCheck]:
        """Give a check of all that this thread takes from the cache within the context."""
        checks: list[DamageCheck] = []
        token = _checks.set(checks)
        try:
            yield lambda: "; ".join(filter(None, [check() for check in checks])) or None
        finally:
            _checks.reset(token)

    def add_check(self, check: DamageCheck) -> None:
        # What a build uses is checked as it is opened, and may be evicted once the build is over.
        if (checks := _checks.get()) is not None and not self._build_lock.is_locked:
            checks.append(check)

    def drop_packages(self, names: Collection[str]) -> None:
        """Have these packages downloaded again. uv's copy of a file is the environment's, damage included."""
        if names:
            with self._building():
                self._packages.drop(names)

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


def _check(entry: Entry, build_id: str | None, find_damage: FindDamage) -> str | None:
    def is_replaced() -> bool:
        return not entry.is_complete or entry.build_id != build_id

    damaged = [] if is_replaced() else find_damage(entry.folder)
    if is_replaced():
        return f"{entry.folder} was found damaged by another cell"
    if not damaged:
        return None
    entry.mark_damaged()
    others = f", with {len(damaged) - 1} more" * (len(damaged) > 1)
    return f"{entry.folder / damaged[0]} was missing or changed{others}"


def _build_whole(entry: Entry, build: Build, packages: Mapping[str, int], label: str) -> None:
    entry.remove()
    try:
        entry.folder.mkdir(parents=True)
        build(entry.folder)
        entry.mark_complete(packages, label)
    except BaseException:
        entry.remove()
        raise
