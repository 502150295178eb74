"""Find the lock for a request: among the shipped ones, then in the cache, and only then from the index."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.environment.commits.locking import CommitLocks
from harness.environment.index.uv import UnresolvableError
from harness.environment.lock import Lock
from harness.environment.request import LockRequest
from harness.environment.resolver import Resolver, today
from harness.errors import SetupError, UsageError
from harness.files import hold, write_whole
from harness.progress import Progress


@dataclass(frozen=True)
class Locks:
    shipped: Path
    cached: Path
    resolver: Resolver
    progress: Progress
    commits: CommitLocks | None = None
    _unresolvable: dict[Path, str] = field(default_factory=dict)
    """Many cells may share a request that has no solution."""

    def get(self, request: LockRequest) -> Lock:
        lock = self._find(request)
        if self.commits and request.target.unreleased:
            return replace(lock, build=self.commits.build_for(request))
        return lock

    def _find(self, request: LockRequest) -> Lock:
        if lock := self.stored(request):
            return lock
        path = self._cached(request)
        if path in self._unresolvable:
            raise UnresolvableError(self._unresolvable[path])
        with hold(path.with_suffix(".hold")):  # Two runs that want the same lock end up with the same one.
            try:
                lock = self.stored(request) or self._resolve(request)
            except UnresolvableError as error:
                self._unresolvable[path] = str(error)
                raise
            write_whole(path, lock.text())
        return lock

    def stored(self, request: LockRequest) -> Lock | None:
        """The lock, if it can be had without the network."""
        if request.is_empty:
            return Lock("", request.python, request.architecture, None, ())
        shipped = self.shipped / request.file_name
        try:
            if lock := _read(shipped):
                return lock
        except ValueError as error:
            raise SetupError(
                f"{shipped} cannot be read: {error}. Restore it, or run `repro lock --refresh`."
            ) from error
        for path in dict.fromkeys([self._cached(request), self.cached / request.file_name]):
            with suppress(ValueError):
                if (lock := _read(path)) and lock.provisional_on in (None, today()):
                    return lock
        return None

    def _cached(self, request: LockRequest) -> Path:
        """From wheels alone a request may resolve otherwise, and cells that are not confined must not."""
        return (self.cached / "confined" if request.vouched else self.cached) / request.file_name

    def ship(self, request: LockRequest, *, refresh: bool) -> Path | None:
        """Write the lock among the shipped ones and give its path, unless it can still change."""
        if request.target.unreleased:
            raise UsageError("The lock of a commit or a checkout is not shipped. Name releases with --at.")
        path = self.shipped / request.file_name
        lock = self._resolve(request) if refresh else self.get(request)
        if lock.provisional_on or not lock.packages:
            return None
        write_whole(path, lock.text())
        return path

    def _resolve(self, request: LockRequest) -> Lock:
        if self.commits and request.target.unreleased:
            return self.commits.resolve(request, self.get)
        with self.progress.task(f"Resolving {str(request.target) or 'the requirements'}"):
            return self.resolver.resolve(request)


def _read(path: Path) -> Lock | None:
    return Lock.parse(path.read_text(encoding="utf-8")) if path.is_file() else None
