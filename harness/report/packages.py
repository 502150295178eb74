"""The locks that results keep, and the packages in which two of them differ."""

from dataclasses import dataclass

from markupsafe import Markup

from harness.environment import Lock
from harness.report.kept import read_kept
from harness.report.rendering import render_part
from harness.report.runs import Run
from harness.results.model import LOCK_NAME


@dataclass(frozen=True)
class Comparison:
    heading: str
    other: Run
    count: int | None = None
    """Of the packages that differ. None if either lock cannot be read."""
    rows: Markup | None = None


class KeptLocks:
    """Reads each lock once, and compares each pair once, however many results have them."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, str]] = {}
        self._differences: dict[tuple[str, str], tuple[int, Markup]] = {}

    def text(self, run: Run) -> str | None:
        try:
            text = read_kept(run.folder, LOCK_NAME).decode()
            lock = Lock.parse(text)
        except (OSError, ValueError):
            return None
        self._versions[run.lock_digest] = {item.name: str(item.version) for item in lock.packages}
        return text

    def _versions_of(self, run: Run) -> dict[str, str] | None:
        if run.lock_digest not in self._versions:
            self.text(run)
        return self._versions.get(run.lock_digest)

    def compare(self, heading: str, other: Run, this: Run) -> Comparison:
        theirs, ours = self._versions_of(other), self._versions_of(this)
        if theirs is None or ours is None:
            return Comparison(heading, other)
        pair = other.lock_digest, this.lock_digest
        if pair not in self._differences:
            names = sorted({name for name, _ in theirs.items() ^ ours.items()})
            rows = render_part("differences.html", names=names, theirs=theirs, ours=ours)
            self._differences[pair] = len(names), rows
        return Comparison(heading, other, *self._differences[pair])
