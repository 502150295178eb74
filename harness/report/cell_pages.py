"""Write a page for each run of a cell.

In a small site a page is plain HTML, and is written again when the cell gets another run. A site with a long
history would then be too large and too slow to build. There a page is packed: it is compressed, it shows
only its own result, and it takes all that later runs may change from one script for the whole cell.
"""

import base64
import functools
import zlib
from collections.abc import Sequence

from markupsafe import Markup, escape

from harness.judge.verdicts import Verdict
from harness.report.cells import MatrixCell
from harness.report.details import Details, read_details
from harness.report.folder import INCOMPLETE, SiteFolder
from harness.report.locks import KeptLocks, LockComparison, Rivals, earlier_rivals, rivals_in_row
from harness.report.matrix import Matrix, Row
from harness.report.rendering import design, key_of, render_page, render_part, render_script
from harness.report.runs import Run, rerun_command
from harness.report.scenario_copies import is_shipped
from harness.report.text import SYMBOLS, showable, showable_bytes

MOST_PLAIN = 1_000
"""A site with more runs than this, besides the one that each cell shows, is packed."""
ROOM = 800_000_000
"""For the packed part of those runs' pages. GitHub Pages takes a site of 1 GB."""
_MOST_RUNS = 20


def room_for_a_page(matrix: Matrix) -> int | None:
    """In bytes, or None for a plain site. It halves when the history doubles, so that it seldom changes."""
    older = len(matrix.runs) - sum(matrix.counts.values())
    return ROOM >> (older - 1).bit_length() if older > MOST_PLAIN else None


def name_of_cell(row: Row, cell: MatrixCell) -> str:
    return key_of(row.scenario.id, tuple(row.setup), cell.column.target, str(cell.column.day))


def choice_of(cell_name: str, run: Run) -> str:
    """How the page that compares packages knows the run."""
    return f"{cell_name[:8]}-{run.lock_digest}"


class CellPages:
    def __init__(self, folder: SiteFolder, locks: KeptLocks, room: int | None) -> None:
        self._folder = folder
        self._locks = locks
        self._room = room

    def write(self, row: Row) -> None:
        in_row = rivals_in_row(list(row.cells.values()))
        for cell in row.cells.values():
            name = name_of_cell(row, cell)
            key = key_of(design(), name, cell.column.label, cell.column.subject, self._room is None)
            if self._room is None:
                for index in range(len(cell.runs)):
                    self._write_plain(row, cell, index, key, in_row.get(cell, []))
            else:
                self._write_packed(row, cell, key, self._room)
                self._write_history(cell, name, key, in_row.get(cell, []))

    def _write_plain(self, row: Row, cell: MatrixCell, index: int, key: str, in_row: Rivals) -> None:
        run = cell.runs[index]
        near = cell.runs[max(0, index - _MOST_RUNS) : index + _MOST_RUNS + 1]
        others = list(dict.fromkeys([*near, cell.shown]))
        rivals = _rivals(cell, run, in_row)
        lock_file = self._locks.file(run)
        shown = key, run.digest, run.selector, lock_file, _context(cell, others, rivals)

        def whole_key() -> str:
            return key_of(shown, len(self._folder.attached(run.id)))

        if self._folder.claim(run.page) == whole_key():
            return
        details, comparisons = self._details(run), self._compare(run, rivals)
        is_whole = not details.missing and all(item.count is not None for item in comparisons)
        rows = (
            _row_of(other, is_later=other.started > run.started)
            for other in sorted(others, key=lambda other: other.started, reverse=True)
            if other is not run
        )
        page = render_page(
            "cell.html",
            whole_key() if is_whole else INCOMPLETE,
            **self._names(row, cell, run, details),
            flags=cell.flags if run is cell.shown else None,
            shown=cell.shown,
            comparisons=comparisons,
            other_runs=Markup("".join(rows)),
            unlisted=len(cell.runs) - len(others),
        )
        self._folder.write(run.page, page)

    def _write_packed(self, row: Row, cell: MatrixCell, key: str, room: int) -> None:
        runs = cell.runs
        for index, run in enumerate(runs):
            selector = _short_key(run.selector) if run.selector else ""
            own = f"{key}{run.digest}{selector}{'l' if self._locks.file(run) else ''}"
            # The key ends with the size of all the evidence, whether that is left out, and a count of files.
            start, *facts = (self._folder.claim(run.page) or "").split("_")
            size = int(facts[0]) if start == own and len(facts) == 3 and facts[0].isdecimal() else None
            is_short = size is not None and size > room and _only_repeats(cell, index)
            if size is None or facts[1:] != [str(int(is_short)), str(len(self._folder.attached(run.id)))]:
                self._pack(row, cell, index, own, size if is_short else None, room)

    def _pack(self, row: Row, cell: MatrixCell, index: int, key: str, size: int | None, room: int) -> None:
        """`size` is given if the evidence is known to be too large."""
        run, details, packed = cell.runs[index], Details(), ""
        if size is None:
            details = self._details(run)
            packed = self._packed(row, cell, run, details)
            size = len(packed) + self._folder.attached_size(run.id)
        is_short = size > room and not details.missing and _only_repeats(cell, index)
        if is_short:
            self._folder.detach(run.id)
            packed = self._packed(row, cell, run, None)
        key = f"{key}_{size}_{int(is_short)}_{len(self._folder.attached(run.id))}"
        names = {"row": row, "run": run, "column": cell.column, "cell_name": name_of_cell(row, cell)}
        page = render_page("cell_packed.html", INCOMPLETE if details.missing else key, **names, packed=packed)
        self._folder.write(run.page, page)

    def _packed(self, row: Row, cell: MatrixCell, run: Run, details: Details | None) -> str:
        body = render_part("cell_body.html", **self._names(row, cell, run, details), comparisons=None)
        return base64.b64encode(zlib.compress(showable_bytes(str(body)))).decode()

    def _write_history(self, cell: MatrixCell, name: str, key: str, in_row: Rivals) -> None:
        """The run at which the verdict changed keeps its comparisons, as the one that is shown does."""
        telling = dict.fromkeys(run for run in (cell.shown, cell.since) if run in cell.runs)
        rivals = {run: _rivals(cell, run, in_row) for run in telling}
        key = key_of(key, _context(cell, cell.runs, [pair for own in rivals.values() for pair in own]))
        if self._folder.claim(file := f"history/{name}.js") == key:
            return
        comparisons = {run: self._compare(run, own) for run, own in rivals.items()}
        if any(item.count is None for own in comparisons.values() for item in own):
            key = INCOMPLETE
        history = {
            "shown": cell.shown.id,
            "flags": showable(render_part("cell_flags.html", flags=cell.flags)) if cell.flags else "",
            "packages": {
                run.id: showable(render_part("cell_packages.html", run=run, comparisons=own))
                for run, own in comparisons.items()
            },
            "runs": "".join(map(_row_of, reversed(cell.runs))),
        }
        self._folder.write(file, render_script(key, "showHistory", history))

    def _details(self, run: Run) -> Details:
        self._folder.detach(run.id)
        details = read_details(run, self._folder)
        details.missing += ["the lock"] * bool(run.lock_digest and not self._locks.file(run))
        return details

    def _compare(self, run: Run, rivals: Rivals) -> list[LockComparison]:
        return [self._locks.compare(heading, other, run) for heading, other in rivals]

    def _names(self, row: Row, cell: MatrixCell, run: Run, details: Details | None) -> dict[str, object]:
        scenario = run.facts.scenario
        # A reader of the published site has no folder of results, but may have a clone.
        is_in_clones = run.selector != scenario and run.facts.scenario_folder == f"scenarios/{scenario}"
        return {
            "row": row,
            "run": run,
            "result": run.result,
            "column": cell.column,
            "details": details,
            "command": rerun_command(run),
            "command_by_id": rerun_command(run, scenario) if is_in_clones and is_shipped(scenario) else None,
            "lock_file": self._locks.file(run),
            "choice": choice_of(name_of_cell(row, cell), run),
        }


def _rivals(cell: MatrixCell, run: Run, in_row: Rivals) -> Rivals:
    """Each lock once. One that is the run's own is worth a line only if its verdict was another."""
    found: dict[tuple[str, str], tuple[str, Run]] = {}
    for heading, other in (*earlier_rivals(cell, run), *in_row * (run is cell.shown)):
        found.setdefault((other.lock_digest, other.facts.verdict), (heading, other))
    found.pop((run.lock_digest, run.facts.verdict), None)
    return list(found.values())


def _context(cell: MatrixCell, runs: Sequence[Run], rivals: Rivals) -> tuple[object, ...]:
    flags = [(flag.kind, flag.sentence, flag.run and flag.run.id) for flag in cell.flags]
    return flags, "".join(run.digest for run in runs), [(heading, run.digest) for heading, run in rivals]


def _only_repeats(cell: MatrixCell, index: int) -> bool:
    """Whether the runs before and after it had its verdict too."""
    run, around = cell.runs[index], cell.runs[max(0, index - 1) : index + 2]
    return run is not around[-1] and all(other.facts.verdict == run.facts.verdict for other in around)


@functools.cache
def _short_key(text: str) -> str:
    return key_of(text)[:8]


def _row_of(run: Run, *, is_later: bool = False) -> str:
    """A large site has many thousands, for which a template would take seconds."""
    rest = _rest_of_row(run.facts.verdict, run.facts.lock_digest, run.brief_reason)
    return f"<tr><td><a href='{run.id}.html'>{run.when}</a>{' (later)' * is_later}</td>{rest}</tr>"


@functools.lru_cache(maxsize=64)
def _rest_of_row(verdict: Verdict, lock: str, reason: str) -> str:
    badge = f"<span class='verdict {verdict}'><i aria-hidden='true'>{SYMBOLS[verdict]}</i> {verdict}</span>"
    lock, reason = escape(showable(lock)), escape(showable(reason))
    return f"<td>{badge}</td><td><code>{lock}</code></td><td class='wide'>{reason}</td>"
