"""The grid of features by engine: the scenarios 2NN, 3NN and 4NN, side by side."""

import re
from collections import defaultdict
from dataclasses import dataclass

from harness.report.cells import KeptScenario, MatrixCell
from harness.report.columns import Column
from harness.report.matrix import Matrix, Row

FEATURE = re.compile(r"[234](?P<number>\d\d)-[a-z]+-(?P<name>.+)")
MOST_TARGETS = 6
"""Of each engine."""

Feature = tuple[str, str]
"""Its number and name."""
Cells = dict[Feature, list[tuple[Row, MatrixCell]]]
"""A feature has several if it ran on several devices."""


@dataclass(frozen=True)
class FeatureColumn:
    column: Column
    cells: Cells

    @property
    def tally(self) -> tuple[int, int]:
        """How many features passed on every device, of those that ran."""
        verdicts = (
            {cell.verdict for _, cell in own} - {"skipped", "not-applicable"} for own in self.cells.values()
        )
        ran = [found for found in verdicts if found]
        return ran.count({"passed"}), len(ran)


@dataclass(frozen=True)
class Engine:
    name: str
    scenarios: dict[Feature, KeptScenario]
    columns: list[FeatureColumn]
    left_out: int
    """How many further targets have run."""


@dataclass(frozen=True)
class FeatureGrid:
    features: list[Feature]
    engines: list[Engine]

    @property
    def failures(self) -> list[tuple[Row, MatrixCell]]:
        cells = (own for engine in self.engines for column in engine.columns for own in column.cells.values())
        return [(row, cell) for own in cells for row, cell in own if cell.failures]


def feature_grid(matrix: Matrix) -> FeatureGrid | None:
    """None if no feature's scenario has run."""
    engines = []
    for table in matrix.tables:
        scenarios: dict[Feature, KeptScenario] = {}
        columns: dict[Column, Cells] = defaultdict(lambda: defaultdict(list))
        for row in table.rows:
            if (found := FEATURE.fullmatch(row.scenario.id)) and not row.setup.changes:
                scenarios[feature := (found["number"], found["name"])] = row.scenario
                for column, cell in row.cells.items():
                    columns[column][feature].append((row, cell))
        if scenarios:
            shown = [
                FeatureColumn(column, _without_skips(columns[column])) for column in _worth_showing(columns)
            ]
            engines.append(Engine(table.engine, scenarios, shown, len(columns) - len(shown)))
    engines.sort(key=lambda engine: min(scenario.id for scenario in engine.scenarios.values()))
    features = sorted({feature for engine in engines for feature in engine.scenarios})
    return FeatureGrid(features, engines) if engines else None


def _without_skips(cells: Cells) -> Cells:
    """Every runner skips the cells that are another's."""
    return {
        name: [pair for pair in own if pair[1].verdict != "skipped"] or own[:1] for name, own in cells.items()
    }


def _worth_showing(columns: dict[Column, Cells]) -> list[Column]:
    """Where `latest` and a branch stand now, and the releases on which most features have run."""

    def worth(column: Column) -> tuple[object, ...]:
        return bool(column.follows), column.is_release, len(columns[column]), column.order

    current = [
        column
        for column, cells in columns.items()
        if any(cell.is_current for own in cells.values() for _, cell in own)
    ]
    return sorted(sorted(current, key=worth)[-MOST_TARGETS:], key=lambda column: column.order)
