"""The matrix: one table for each engine, and in words what each row observed."""

import datetime
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from harness.judge.verdicts import Verdict
from harness.report.cells import FAILURES, Flag, KeptScenario, MatrixCell
from harness.report.columns import Column, Day, Releases, column_of
from harness.report.commits import Placed, place_commits
from harness.report.news import (
    NEWS_NOUNS,
    News,
    culprits,
    find_news,
    follow_moving_targets,
    probes_among,
    set_aside_unverified,
)
from harness.report.night_records import read_unverified
from harness.report.run_index import RunIndex
from harness.report.runners import IdleRunner, idle_runners
from harness.report.runs import Facts, Run, Setup, homes_of
from harness.report.scenario_copies import choose_selectors
from harness.report.text import SYMBOLS, counted, listed
from harness.results.reading import scenario_names
from harness.results.searches import Search, read_searches

# Say in words what a row observed, and nothing about a release that was not run.

_MOST_NAMED = 3
_MOST_CHANGES = 4


def describe(cells: Sequence[MatrixCell], releases: Releases) -> str:
    """`cells` are in the order of their columns."""
    # Where the bug shows only at times, a pass is no proof that it is gone.
    flaky = [cell for cell in cells if cell.flag("flaky")]
    steady = [cell for cell in cells if not cell.flag("flaky")]
    released = [cell for cell in steady if cell.column.is_release]
    others = [cell for cell in steady if not cell.column.is_release]
    clauses = [_course(released, releases), _where("other-failure", released)]
    if not any(clauses):
        clauses = [_where(verdict, others) for verdict in ("reproduced", "passed", "other-failure")]
    else:  # What the newest dependencies do is news, where it differs from the release's own verdict.
        own = {cell.column.target: cell.verdict for cell in released}
        nightly = [cell for cell in others if cell.column.day == "nightly" and cell.is_current]
        nightly = [cell for cell in nightly if cell.verdict not in ("error", "skipped")][-1:]
        clauses += [
            _where(cell.verdict, [cell])
            for cell in nightly
            if cell.shown.is_about_engine and cell.verdict != own.get(cell.column.target)
        ]
    for verdict in FAILURES:
        if columns := [cell.column for cell in flaky if cell.failures[0].facts.verdict == verdict]:
            is_alone = all(cell.verdict == "passed" for cell in steady)
            clauses.insert(0 if is_alone else len(clauses), f"flaky: {_on(verdict, columns)}")
    if any(clauses):
        return "; ".join(filter(None, clauses))
    return f"no verdict on the engine: only {listed(sorted({cell.verdict for cell in cells}))}"


def _course(cells: Sequence[MatrixCell], releases: Releases) -> str:
    decided = [cell for cell in cells if cell.verdict in ("reproduced", "passed")]
    changes = [pair for pair in itertools.pairwise(decided) if pair[0].verdict != pair[1].verdict]
    if not changes or len(changes) > _MOST_CHANGES:
        return "; ".join(filter(None, (_where("reproduced", decided), _where("passed", decided))))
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
    return _on(verdict, [cell.column for cell in cells if cell.verdict == verdict])


def _on(verdict: Verdict, columns: Sequence[Column]) -> str:
    if not columns:
        return ""
    if not columns[0].target:
        return verdict
    if len(columns) <= _MOST_NAMED:
        # What all have in common is said once, at the end.
        note = columns[-1].day_note if len({column.day for column in columns}) == 1 else ""
        labels = [column.label.removesuffix(note).rstrip() for column in columns[:-1]]
        return f"{verdict} on {listed([*labels, columns[-1].label])}"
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
        """The current ones, newest first."""
        return sorted(self.flagged("surprise"), key=lambda pair: pair[1].since.started, reverse=True)

    @cached_property
    def news(self) -> dict[str, list[tuple[Row, News]]]:
        """Regressions, new failures and fixes, in that order. Of each, the newest first."""
        found = [(row, item) for row, cell in self.cells() if (item := find_news(cell, self.runs[-1]))]
        found.sort(key=lambda pair: pair[1].cell.since.started, reverse=True)
        kinds = {kind: [pair for pair in found if pair[1].kind == kind] for kind in NEWS_NOUNS}
        return {kind: pairs for kind, pairs in kinds.items() if pairs}

    @cached_property
    def alarm(self) -> str:
        """The first page's heading, if there is something to act on."""
        failures = (kind for kind in ("regression", "new-failure") if kind in self.news)
        kinds = listed([counted(len(self.news[kind]), *NEWS_NOUNS[kind]) for kind in failures])
        found = counted(len(self.surprises), "surprise") if self.surprises else kinds
        idle = len(self.idle_runners)
        runners = f"{counted(idle, 'runner')} skipped all {'its' if idle == 1 else 'their'} cells" * bool(
            idle
        )
        return ", and ".join(filter(None, (found, runners)))

    def culprits(self, cell: MatrixCell) -> list[str]:
        """What bisections have found out about the cell's change of verdict."""
        return culprits(cell.streak, self.searches, self._subjects) if self.searches else []

    @cached_property
    def _subjects(self) -> dict[str, str]:
        return {column.target: column.subject for table in self.tables for column in table.columns}

    @cached_property
    def idle_runners(self) -> list[IdleRunner]:
        return idle_runners(self.runs)

    @cached_property
    def flaky(self) -> list[tuple[Row, MatrixCell]]:
        return self.flagged("flaky")

    @cached_property
    def unverified(self) -> list[tuple[Row, MatrixCell]]:
        return [(row, cell) for row, cell in self.cells() if cell.is_unverified]

    @cached_property
    def disagreements(self) -> list[tuple[Row, MatrixCell]]:
        """The emulated side of each."""
        return [(row, cell) for row, cell in self.flagged("disagrees") if row.setup.emulated]

    @cached_property
    def errors(self) -> list[tuple[Row, MatrixCell]]:
        """The cells whose last run ended in error."""
        failed = (pair for pair in self.cells() if pair[1].verdict == "error" or pair[1].flag("later-error"))
        return [(row, cell) for row, cell in failed if cell.is_current]

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(cell.verdict for _, cell in self.cells())
        return {verdict: found[verdict] for verdict in SYMBOLS if found[verdict]}


def read_matrix(folders: Sequence[Path], index: RunIndex | None = None) -> Matrix:
    """`index` remembers the results that an earlier build has read."""
    runs, left_out = (index or RunIndex()).read(folders)
    searches, unread = read_searches(folders)
    probes = probes_among(runs, searches)
    alike: dict[tuple[Facts, bool], list[Run]] = defaultdict(list)
    for run in runs:
        alike[run.facts, run in probes].append(run)
    choose_selectors(list(alike.values()))
    commits = place_commits([group[0] for group in alike.values()])
    by_scenario = defaultdict(list)
    name_of = scenario_names(facts for facts, _ in alike)
    for (facts, _), group in alike.items():
        by_scenario[name_of(facts)].append(group)
    scenarios = {
        name: KeptScenario.of(_in_order([group[-1:] for group in by_scenario[name]]), name)
        for name in sorted(by_scenario)
    }
    targets = {facts.target for facts, _ in alike}
    named = [part for target in targets for part in column_of(target, "own").parts]
    releases = Releases(
        named + [pair for item in scenarios.values() for pair in item.named_releases()], searches
    )
    newest = next((run for run in reversed(runs) if run.is_about_engine), None)
    engines: dict[str, list[Row]] = defaultdict(list)
    for name, scenario in scenarios.items():
        by_engine: dict[str, list[tuple[Column, list[Run]]]] = defaultdict(list)
        for group in by_scenario[name]:
            column = _column(group[0].facts, scenario, commits, is_probe=group[0] in probes)
            by_engine[column.engine].append((column, group))
        for engine, own in by_engine.items():
            engines[engine] += _rows(scenario, own, releases, (newest or runs[-1]).started, probes)
    if unverified := read_unverified(folders):
        for row in itertools.chain(*engines.values()):
            set_aside_unverified(list(row.cells.values()), unverified)
    order = sorted(engines, key=lambda engine: (engine[0].isupper(), engine))
    tables = [Table(engine, engines[engine]) for engine in order]
    return Matrix(tables, scenarios, runs, searches, left_out + unread)


def _in_order(groups: Sequence[list[Run]]) -> list[Run]:
    return groups[0] if len(groups) == 1 else sorted(itertools.chain(*groups), key=attrgetter("started"))


def _rows(
    scenario: KeptScenario,
    groups: Sequence[tuple[Column, list[Run]]],
    releases: Releases,
    newest: datetime.datetime,
    probes: set[Run],
) -> list[Row]:
    """Each group's runs have the same facts. Real devices come first."""
    homes = homes_of(runs[0].facts for _, runs in groups)
    setups: dict[Setup, dict[Column, list[list[Run]]]] = defaultdict(lambda: defaultdict(list))
    for column, runs in groups:
        setups[homes[runs[0].facts]][column].append(runs)
    rows = []
    for setup in sorted(setups, key=lambda setup: (setup.emulated, setup)):
        cells = {
            column: MatrixCell.of(column, _in_order(setups[setup][column]), scenario, newest)
            for column in sorted(setups[setup], key=lambda column: column.order)
        }
        follow_moving_targets(list(cells.values()), probes)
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


def _column(facts: Facts, scenario: KeptScenario, commits: Mapping[str, Placed], *, is_probe: bool) -> Column:
    """A run with another day's dependencies must not pass for the release's own verdict."""
    chosen = datetime.date.fromisoformat(facts.chosen_day) if facts.chosen_day else None
    # A scenario may pin a dependency beside its engine, and so does a bisection over days.
    names = frozenset(name for name, _ in column_of(facts.target, "own").parts)
    added = names - scenario.packages if scenario.packages and scenario.packages < names else frozenset[str]()
    day: Day = "own"
    if chosen is None or chosen == scenario.as_of(facts.setup.variant):
        families = {name.partition("-")[0] for name in scenario.packages}  # A plugin is no dependency.
        added = frozenset(name for name in added if name.partition("-")[0] not in families)
    else:  # A bisection that tries yesterday's dependencies says nothing of the newest.
        day = "nightly" if facts.follows_the_day and not is_probe else chosen
    column = column_of(facts.target, day, added)
    if commit := commits.get(facts.target):
        return replace(column, subject=commit.subject, place=commit.place)
    return column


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
