"""The matrix: one table for each engine, and in words what each row observed."""

import datetime
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.judge.verdicts import Verdict
from harness.report.cells import Flag, KeptScenario, MatrixCell
from harness.report.columns import Column, Day, Releases, column_of
from harness.report.runs import Run, Setup, by_setup
from harness.report.text import SYMBOLS, listed
from harness.results.reading import read_results, scenario_names
from harness.results.searches import Search, read_searches

# Say in words what a row observed, and nothing about a release that was not run.

_MOST_NAMED = 3
_MOST_CHANGES = 4


def describe(cells: Sequence[MatrixCell], releases: Releases) -> str:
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


def _course(cells: Sequence[MatrixCell], releases: Releases) -> str:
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


def _change(older: MatrixCell, newer: MatrixCell, releases: Releases) -> str:
    verb = "broke" if newer.verdict == "reproduced" else "fixed"
    doubt = " (stale)" * any(cell.flag("stale") for cell in (older, newer))
    if releases.are_neighbours(older.column, newer.column):
        return f"{verb} in {newer.column.label}{doubt}"
    if older.column.companions == newer.column.companions:
        return f"{verb} between {older.column.heading} and {newer.column.label}{doubt}"
    return f"{verb} between {older.column.label} and {newer.column.label}{doubt}"


def _where(verdict: Verdict, cells: Sequence[MatrixCell]) -> str:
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


# Arrange results as one table for each engine: scenarios down, releases across.


@dataclass(frozen=True, eq=False)
class Row:
    scenario: KeptScenario
    setup: Setup
    label: str
    """The variant, with whatever else tells this row from the scenario's others."""
    cells: dict[Column, MatrixCell]
    """In the order of the columns."""
    observed: str

    @property
    def reasons(self) -> str:
        """The first few distinct failures, for the search box."""
        failed = (cell for cell in self.cells.values() if cell.verdict in ("reproduced", "other-failure"))
        return " ".join(list(dict.fromkeys(cell.shown.result.reason[:300] for cell in failed))[:5])


@dataclass(frozen=True, eq=False)
class Table:
    engine: str
    rows: list[Row]

    @cached_property
    def columns(self) -> list[Column]:
        return sorted({column for row in self.rows for column in row.cells}, key=lambda column: column.order)


@dataclass(frozen=True, eq=False)
class Matrix:
    tables: list[Table]
    scenarios: dict[str, KeptScenario]
    runs: list[Run]
    """Oldest first."""
    searches: list[Search] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def cells(self) -> Iterator[tuple[Row, MatrixCell]]:
        return ((row, cell) for table in self.tables for row in table.rows for cell in row.cells.values())

    def flagged(self, kind: str) -> list[tuple[Row, MatrixCell]]:
        return [(row, cell) for row, cell in self.cells() if cell.flags and cell.flag(kind)]

    @cached_property
    def surprises(self) -> list[tuple[Row, MatrixCell]]:
        """The newest first."""
        return sorted(self.flagged("surprise"), key=lambda pair: pair[1].since.started, reverse=True)

    @cached_property
    def disagreements(self) -> list[tuple[Row, MatrixCell]]:
        """The emulated side of each."""
        return [(row, cell) for row, cell in self.flagged("disagrees") if row.setup.emulated]

    @cached_property
    def errors(self) -> list[tuple[Row, MatrixCell]]:
        """The cells whose last run ended in error."""
        return [pair for pair in self.cells() if pair[1].verdict == "error" or pair[1].flag("later-error")]

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(cell.verdict for _, cell in self.cells())
        return {verdict: found[verdict] for verdict in SYMBOLS if found[verdict]}


def read_matrix(folders: Sequence[Path]) -> Matrix:
    reading = read_results(folders)
    searches, unread = read_searches(folders)
    runs = [Run.of(stored.result, stored.folder) for stored in reading.results if stored.folder]
    by_scenario = defaultdict(list)
    name_of = scenario_names(run.result for run in runs)
    for run in runs:
        by_scenario[name_of(run.result)].append(run)
    scenarios = {name: KeptScenario.of(by_scenario[name], name) for name in sorted(by_scenario)}
    named = [
        part for target in {run.result.target for run in runs} for part in column_of(target, "own").parts
    ]
    releases = Releases(
        named + [pair for item in scenarios.values() for pair in item.named_releases()], searches
    )
    newest = max((run.started for run in runs if run.is_about_engine), default=None)
    engines: dict[str, list[Row]] = defaultdict(list)
    for name, scenario in scenarios.items():
        by_engine = defaultdict(list)
        for run in by_scenario[name]:
            by_engine[_column(run, scenario).engine].append(run)
        for engine, own in by_engine.items():
            engines[engine] += _rows(scenario, own, releases, newest or runs[-1].started)
    order = sorted(engines, key=lambda engine: (engine[0].isupper(), engine))
    tables = [Table(engine, engines[engine]) for engine in order]
    return Matrix(tables, scenarios, runs, searches, reading.left_out + unread)


def _rows(
    scenario: KeptScenario, runs: list[Run], releases: Releases, newest: datetime.datetime
) -> list[Row]:
    rows, setups = [], by_setup(runs)
    for setup, own in setups.items():
        by_column = defaultdict(list)
        for run in own:
            by_column[_column(run, scenario)].append(run)
        cells = {
            column: MatrixCell.of(column, by_column[column], scenario, newest)
            for column in sorted(by_column, key=lambda column: column.order)
        }
        observed = describe(list(cells.values()), releases)
        rows.append(Row(scenario, setup, _label(setup, list(setups)), cells, observed))
    for emulated in (row for row in rows if row.setup.hardware == "emulated"):
        for real in (row for row in rows if row.setup.hardware == "real"):
            if emulated.setup.changes == real.setup.changes:
                _flag_disagreements(emulated, real)
    return rows


def _label(setup: Setup, setups: Sequence[Setup]) -> str:
    alike = [other for other in setups if other.variant == setup.variant]
    architecture = setup.architecture * any(other.architecture != setup.architecture for other in alike)
    backend = setup.backend * any(other.backend != setup.backend for other in alike)
    return ", ".join(filter(None, (setup.variant, architecture, backend, setup.changes)))


def _column(run: Run, scenario: KeptScenario) -> Column:
    """A run with another day's dependencies must not pass for the release's own verdict."""
    target, chosen = run.result.target, run.result.as_of
    # A scenario may pin a dependency beside its engine, and so does a bisection over days.
    names = frozenset(name for name, _ in column_of(target, "own").parts)
    added = names - scenario.packages if scenario.packages and scenario.packages < names else frozenset[str]()
    if chosen is None or chosen == scenario.as_of(run.result.variant):
        families = {name.partition("-")[0] for name in scenario.packages}  # A plugin is no dependency.
        return column_of(
            target, "own", frozenset(name for name in added if name.partition("-")[0] not in families)
        )
    # A nightly may pass midnight after it has taken the day.
    day: Day = "nightly" if 0 <= (run.day - chosen).days <= 1 else chosen
    return column_of(target, day, added)


def _flag_disagreements(emulated: Row, real: Row) -> None:
    for column, one in emulated.cells.items():
        other = real.cells.get(column)
        if (
            other
            and one.verdict != other.verdict
            and one.shown.is_about_engine
            and other.shown.is_about_engine
        ):
            for cell, row, rival in ((one, real, other), (other, emulated, one)):
                if not cell.flag("disagrees"):
                    sentence = f"Disagrees with {row.setup.device}, where the verdict is {rival.verdict}."
                    cell.flags.append(Flag("disagrees", f"≠ {row.setup.hardware}", sentence, rival.shown))
