"""Say in words what a row observed, and nothing about a release that was not run."""

import itertools
from collections.abc import Sequence

from harness.judge import Verdict
from harness.report.cells import Cell
from harness.report.releases import Releases
from harness.report.text import listed

_MOST_NAMED = 3
_MOST_CHANGES = 4


def describe(cells: Sequence[Cell], releases: Releases) -> str:
    """`cells` are in the order of their columns."""
    released = [cell for cell in cells if cell.column.is_release]
    others = [cell for cell in cells if not cell.column.is_release]
    clauses = [_course(released, releases), _where("other-failure", released)]
    if not any(clauses):
        clauses = [_where(verdict, others) for verdict in ("reproduced", "passed", "other-failure")]
    else:  # What the newest dependencies do is news, where it differs from the release's own verdict.
        own = {cell.column.target: cell.verdict for cell in released}
        nightly = [cell for cell in others if cell.column.day == "nightly"][-1:]
        clauses += [
            _where(cell.verdict, [cell])
            for cell in nightly
            if cell.shown.is_about_engine and cell.verdict != own.get(cell.column.target)
        ]
    if any(clauses):
        return "; ".join(filter(None, clauses))
    return f"no verdict on the engine: only {listed(sorted({cell.verdict for cell in cells}))}"


def _course(cells: Sequence[Cell], releases: Releases) -> str:
    decided = [cell for cell in cells if cell.verdict in ("reproduced", "passed")]
    changes = [pair for pair in itertools.pairwise(decided) if pair[0].verdict != pair[1].verdict]
    # Where the bug shows only at times, a pass is no proof that it is gone.
    is_flaky = any(cell.flag("flaky") for cell in decided)
    if is_flaky or not changes or len(changes) > _MOST_CHANGES:
        both = "; ".join(filter(None, (_where("reproduced", decided), _where("passed", decided))))
        return f"flaky: {both}" if is_flaky else both
    course = ", ".join(_change(*pair, releases) for pair in changes)
    first = list(itertools.takewhile(lambda cell: cell.verdict == "reproduced", decided))
    is_named_already = len(first) == 1 and not releases.are_neighbours(*(cell.column for cell in changes[0]))
    return f"{_where('reproduced', first)}; {course}" if first and not is_named_already else course


def _change(older: Cell, newer: Cell, releases: Releases) -> str:
    verb = "broke" if newer.verdict == "reproduced" else "fixed"
    doubt = " (stale)" * any(cell.flag("stale") for cell in (older, newer))
    if releases.are_neighbours(older.column, newer.column):
        return f"{verb} in {newer.column.label}{doubt}"
    if older.column.companions == newer.column.companions:
        return f"{verb} between {older.column.heading} and {newer.column.label}{doubt}"
    return f"{verb} between {older.column.label} and {newer.column.label}{doubt}"


def _where(verdict: Verdict, cells: Sequence[Cell]) -> str:
    columns = [cell.column for cell in cells if cell.verdict == verdict]
    if not columns:
        return ""
    if not columns[0].target:
        return verdict
    if len(columns) <= _MOST_NAMED:
        return f"{verdict} on {listed([column.label for column in columns])}"
    if not columns[0].is_release:
        return f"{verdict} on {len(columns)} targets"
    return f"{verdict} on {len(columns)} targets between {columns[0].label} and {columns[-1].label}"
