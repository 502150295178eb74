"""The locks that results keep, and which runs' packages are worth comparing."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup
from packaging.version import Version

from harness.environment.lock import Lock
from harness.report.cells import FAILURES, MatrixCell
from harness.report.columns import Column
from harness.report.folder import SiteFolder, mark
from harness.report.rendering import key_of, render_part, render_script
from harness.report.runs import Run, read_kept
from harness.results.model import LOCK_NAME

_MOST_REMEMBERED = 500


@dataclass(frozen=True)
class LockComparison:
    heading: str
    other: Run
    count: int | None = None
    """Of the packages that differ. None if either lock cannot be read."""
    rows: Markup | None = None


class KeptLocks:
    """Publishes each lock once, and compares each pair once, however many results have them."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._files: dict[tuple[str, str, str | None], str] = {}
        self._scripts: dict[str, str] = {}
        self._versions: dict[str, dict[str, str]] = {}
        self._differences: dict[tuple[str, str], tuple[int, Markup]] = {}

    def file(self, run: Run) -> str | None:
        """The name of the lock's copy in the site. None if the run has no lock, or has lost it."""
        facts = run.facts
        identity = facts.lock_digest, facts.target, facts.lock_day
        if facts.lock_digest and identity not in self._files:
            key = key_of(facts.lock_digest, facts.target, run.as_of)
            if self._folder.claim(name := f"locks/{key}.txt") != key:
                if (text := self._read(run)) is None:
                    return None
                self._folder.write(name, f"# {mark(key)}\n{text}")
            self._files[identity] = name
        return self._files.get(identity)

    def script(self, run: Run) -> str | None:
        """The name, within `locks`, of the script that gives the lock's versions to compare.html."""
        if run.lock_digest not in self._scripts:
            key = key_of(run.lock_digest)
            if self._folder.claim(name := f"locks/{key}.js") != key:
                if (versions := self._versions_of(run)) is None:
                    return None
                self._folder.write(name, render_script(key, "received", name, versions))
            self._scripts[run.lock_digest] = key
        return self._scripts[run.lock_digest]

    def _read(self, run: Run) -> str | None:
        try:
            text = read_kept(run.folder, LOCK_NAME).decode()
            lock = Lock.parse(text)
        except (OSError, ValueError):
            return None
        if len(self._versions) > _MOST_REMEMBERED:
            self._versions.clear()
        self._versions[run.lock_digest] = {item.name: str(item.version) for item in lock.packages}
        return text

    def _versions_of(self, run: Run) -> dict[str, str] | None:
        if run.lock_digest not in self._versions:
            self._read(run)
        return self._versions.get(run.lock_digest)

    def compare(self, heading: str, other: Run, this: Run) -> LockComparison:
        if (pair := (other.lock_digest, this.lock_digest)) not in self._differences:
            theirs, ours = self._versions_of(other), self._versions_of(this)
            if theirs is None or ours is None:
                return LockComparison(heading, other)
            if len(self._differences) > _MOST_REMEMBERED:
                self._differences.clear()
            names = sorted({name for name, _ in theirs.items() ^ ours.items()})
            rows = render_part("differences.html", names=names, theirs=theirs, ours=ours)
            self._differences[pair] = len(names), rows
        return LockComparison(heading, other, *self._differences[pair])


# Which runs to compare a run with, each with the words that name it.

Rivals = list[tuple[str, Run]]


def earlier_rivals(cell: MatrixCell, run: Run) -> Rivals:
    """The last pass and the run before, also if `latest` or the branch stood elsewhere then."""
    if not run.lock_digest:
        return []
    rivals: Rivals = []
    for other in (other for other in cell.looking_back(run) if other is not run and other.lock_digest):
        where = "of the same target" if other.facts.target == run.facts.target else f"of {other.facts.target}"
        if run.facts.verdict in FAILURES and other.facts.verdict == "passed":
            return [(f"the last pass, {where}, on {other.day}", other), *rivals]
        if not rivals:
            rivals.append((f"the run before, {where}", other))
        if run.facts.verdict not in FAILURES:
            break
    return rivals


def rivals_in_row(cells: Sequence[MatrixCell]) -> dict[MatrixCell, Rivals]:
    """For the run that each cell shows. `cells` are in the order of their columns."""
    locked = [cell for cell in cells if cell.shown.lock_digest]
    lines = defaultdict(list)
    for cell in locked:
        lines[_line_of(cell.column)].append(cell)
    own_day = {cell.column.target: cell for cell in locked if cell.column.is_release}
    passes = [cell for cell in locked if cell.verdict == "passed"]
    found: dict[MatrixCell, Rivals] = {}
    for line in lines.values():
        for place, cell in enumerate(line):
            rivals = found[cell] = list(_along(line, place))
            if not cell.column.is_release and (release := own_day.get(cell.column.target)):
                rivals.append(("this release with its own day's dependencies", release.shown))
            lacks_a_pass = not any(other.facts.verdict == "passed" for _, other in rivals)
            if cell.verdict in FAILURES and lacks_a_pass and passes:
                older = [other for other in passes if _age(other) <= _age(cell)]
                nearest = max(older, key=_age) if older else min(passes, key=_age)
                rivals.append((f"{nearest.column.label}, the nearest pass", nearest.shown))
    return found


def _line_of(column: Column) -> tuple[object, ...]:
    """What the columns have in common along which one thing changes: the release, the commit or the day."""
    if column.follows:
        return (column.follows,)
    if isinstance(column.day, datetime.date) and not column.dependencies:
        return ("days", column.target)
    return ("releases", column.dependencies)


def _along(line: Sequence[MatrixCell], place: int) -> Iterator[tuple[str, Run]]:
    cell = line[place]
    # A release that fails in another way hides the change from its neighbour.
    sought = "passed" if cell.verdict in FAILURES else "reproduced"
    older = (line[index] for index in range(place - 1, -1, -1))
    ends = ("passed", "reproduced") if cell.verdict == "passed" else ("passed",)
    last = next((other for other in older if other.verdict in ends), None)
    if last and last.verdict == sought and last is not line[place - 1]:
        yield f"{last.column.label}, the last {'pass' if sought == 'passed' else 'to reproduce'}", last.shown
    if place:
        yield f"{line[place - 1].column.label}, the older neighbour", line[place - 1].shown
    # The newer one's page has that comparison, so it is repeated only where it may explain something.
    for newer in line[place + 1 : place + 2]:
        if place == 0 or newer.verdict != cell.verdict:
            yield f"{newer.column.label}, the newer neighbour", newer.shown


def _age(cell: MatrixCell) -> tuple[bool, tuple[Version, ...], tuple[float, ...], str]:
    column = cell.column
    engine = (column.versions or ())[: len(column.parts) - len(column.dependencies)]
    return column.versions is None, engine, column.place, cell.shown.facts.lock_day or ""
