"""The locks that results keep, and the packages in which two of them differ."""

from dataclasses import dataclass

from harness.environment import Lock
from harness.report.kept import read_kept
from harness.report.runs import Run
from harness.results.model import LOCK_NAME

Difference = tuple[str, str | None, str | None]
"""A package, and its version in each of two locks."""


@dataclass(frozen=True)
class Comparison:
    heading: str
    other: Run
    differences: list[Difference] | None
    """None if either lock cannot be read."""


class KeptLocks:
    """Reads each lock once, however many results have it."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, str]] = {}

    def text(self, run: Run) -> str | None:
        try:
            text = read_kept(run.folder, LOCK_NAME).decode()
            lock = Lock.parse(text)
        except (OSError, ValueError):
            return None
        if run.result.lock:
            self._versions[run.result.lock.digest] = {item.name: str(item.version) for item in lock.packages}
        return text

    def versions(self, run: Run) -> dict[str, str] | None:
        if run.result.lock is None:
            return None
        if run.result.lock.digest not in self._versions:
            self.text(run)
        return self._versions.get(run.result.lock.digest)

    def compare(self, heading: str, other: Run, this: Run) -> Comparison:
        theirs, ours = self.versions(other), self.versions(this)
        if theirs is None or ours is None:
            return Comparison(heading, other, None)
        names = sorted({name for name, _ in theirs.items() ^ ours.items()})
        return Comparison(heading, other, [(name, theirs.get(name), ours.get(name)) for name in names])
