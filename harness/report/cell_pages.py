"""Write a page for each run of a cell."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from markupsafe import Markup

from harness.environment.lock import Lock
from harness.judge.evidence import FILE_NAME as EVIDENCE_NAME
from harness.judge.evidence import Evidence
from harness.report.attempts import Excerpt, ShownStep, excerpt, shown_steps
from harness.report.cells import MatrixCell
from harness.report.folder import INCOMPLETE, SiteFolder, mark
from harness.report.matrix import Row
from harness.report.rendering import design, key_of, render_page, render_part
from harness.report.runs import Run, open_kept, read_kept, rerun_command, setup_of
from harness.results.model import LOCK_NAME

# The locks that results keep, and the packages in which two of them differ.


@dataclass(frozen=True)
class LockComparison:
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

    def compare(self, heading: str, other: Run, this: Run) -> LockComparison:
        theirs, ours = self._versions_of(other), self._versions_of(this)
        if theirs is None or ours is None:
            return LockComparison(heading, other)
        pair = other.lock_digest, this.lock_digest
        if pair not in self._differences:
            names = sorted({name for name, _ in theirs.items() ^ ours.items()})
            rows = render_part("differences.html", names=names, theirs=theirs, ours=ours)
            self._differences[pair] = len(names), rows
        return LockComparison(heading, other, *self._differences[pair])


_MOST_RUNS = 20


@dataclass
class _Details:
    """What is read from the folder of the attempt that gave the verdict."""

    evidence: Evidence | None = None
    steps: list[ShownStep] = field(default_factory=list)
    logs: list[tuple[str, Excerpt, str | None]] = field(default_factory=list)
    """Each step's log, and the name of its copy if the excerpt is not all of it."""
    missing: list[str] = field(default_factory=list)


class CellPages:
    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._locks = KeptLocks()
        self._lock_files: set[str] = set()

    def write(self, row: Row) -> None:
        for cell, neighbours in _with_neighbours(row):
            for index, run in enumerate(cell.runs):
                earlier = cell.runs[max(0, index - _MOST_RUNS) : index][::-1]
                # The page of a run that is no longer shown depends on nothing newer, and is never redone.
                if run is cell.shown:
                    self._write(row, cell, run, earlier, cell.runs[:index:-1][:_MOST_RUNS], neighbours)
                else:
                    self._write(row, cell, run, earlier, [], [])

    def _write(
        self,
        row: Row,
        cell: MatrixCell,
        run: Run,
        earlier: list[Run],
        later: list[Run],
        neighbours: list[tuple[str, Run]],
    ) -> None:
        flags = cell.flags if run is cell.shown else None
        command, lock_file = rerun_command(run), self._lock_file(run)
        shown = (
            design(),
            (run.folder.name, cell.column.label, cell.column.day, command, lock_file),
            None if flags is None else [(flag.sentence, flag.run and flag.run.id) for flag in flags],
            [other.id for other in (*earlier, *later)],
            [(heading, other.id) for heading, other in neighbours],
        )
        if self._folder.claim(run.page) == key_of(shown, self._folder.copied_logs(run.id)):
            return
        details = self._details(run)
        before = next((other for other in earlier if other.result.lock), None)
        if before and run.result.lock and before.lock_digest != run.lock_digest:
            neighbours = [("the run before, of the same target", before), *neighbours]
        comparisons = [self._locks.compare(heading, other, run) for heading, other in neighbours]
        if run.result.lock and not lock_file:
            details.missing.append("the lock")
        is_whole = not details.missing and all(item.count is not None for item in comparisons)
        page = render_page(
            "cell.html",
            key_of(shown, self._folder.copied_logs(run.id)) if is_whole else INCOMPLETE,
            row=row,
            setup=setup_of(run),
            column=cell.column,
            run=run,
            flags=flags,
            earlier=earlier,
            later=later,
            command=command,
            lock_file=lock_file,
            comparisons=comparisons,
            details=details,
        )
        self._folder.write(run.page, page)

    def _lock_file(self, run: Run) -> str | None:
        if run.result.lock is None:
            return None
        key = key_of(run.lock_digest, run.result.target, run.as_of)
        name = f"locks/{key}.txt"
        if name not in self._lock_files and self._folder.claim(name) != key:
            if (text := self._locks.text(run)) is None:
                return None
            self._folder.write(name, f"# {mark(key)}\n{text}")
        self._lock_files.add(name)
        return name

    def _details(self, run: Run) -> _Details:
        details, number = _Details(), run.result.deciding_number
        if number is None:
            return details
        attempt = ("attempts", str(number))
        try:
            details.evidence = Evidence.model_validate_json(read_kept(run.folder, *attempt, EVIDENCE_NAME))
        except (OSError, ValueError):
            # An attempt that failed on our side may have ended before it had any evidence.
            details.missing += ["the evidence"] * (run.result.verdict != "error")
            steps = sorted(file.stem for file in run.folder.joinpath(*attempt).glob("*.log"))
        else:
            details.steps = shown_steps(details.evidence)
            planned = (step.id for step in details.evidence.plan.steps if step.kind in ("serve", "run"))
            steps = [step for step in planned if step in details.evidence.steps]
        for index, step in enumerate(steps):
            try:
                log = open_kept(run.folder, *attempt, f"{step}.log")
            except OSError:
                details.missing.append(f"the log of {step}")
                continue
            with log:
                shown = excerpt(log)
                copy = None if shown.end is None else self._folder.copy_log(run.id, index, log)
            details.logs.append((step, shown, copy))
        return details


def _with_neighbours(row: Row) -> Iterator[tuple[MatrixCell, list[tuple[str, Run]]]]:
    """Give each cell with the runs whose packages are worth comparing with its own."""
    releases = [cell for cell in row.cells.values() if cell.column.is_release and cell.shown.result.lock]
    places = {cell.column.target: index for index, cell in enumerate(releases)}
    for cell in row.cells.values():
        place, neighbours = places.get(cell.column.target), []
        if cell.shown.result.lock and place is not None and not cell.column.is_release:
            neighbours.append(("this release with its own day's dependencies", releases[place].shown))
        elif cell.shown.result.lock and place is not None:
            for older in releases[max(0, place - 1) : place]:
                neighbours.append((f"{older.column.label}, the older neighbour", older.shown))
            # The newer one's page has that comparison, so it is repeated only where it may explain something.
            for newer in releases[place + 1 : place + 2]:
                if place == 0 or newer.verdict != cell.verdict:
                    neighbours.append((f"{newer.column.label}, the newer neighbour", newer.shown))
        yield cell, neighbours
