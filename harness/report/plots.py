"""Plots across releases of the numbers that a row's checks measured."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from harness.judge.verdicts import Verdict
from harness.report.cells import MatrixCell
from harness.report.matrix import Row

TOP, BOTTOM, LEFT = 14, 164, 84
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_CODES = (".status", ".exit_code")
_STEP = re.compile(r"\w+(?=[.\[])")
_LARGEST = 1e300


@dataclass(frozen=True)
class Point:
    """One attempt's value."""

    x: float
    y: float
    value: float
    verdict: Verdict
    cell: MatrixCell


@dataclass(frozen=True)
class Plot:
    row: Row
    path: str
    width: float
    labels: list[tuple[float, str]]
    ticks: list[tuple[float, float]]
    """Each one's height and value."""
    points: list[Point]


def plots_of(row: Row) -> list[Plot]:
    measured = defaultdict(list)
    given = row.scenario.variable_names(row.setup.variant)
    for cell in row.cells.values():
        for path, value, verdict in _numbers(cell, given):
            measured[path].append((cell, value, verdict))
    return [_plot(row, path, values) for path, values in measured.items()]


def _numbers(cell: MatrixCell, given: set[str]) -> Iterator[tuple[str, float, Verdict]]:
    for attempt in cell.shown.result.attempts:
        for path, text in dict(pair for check in attempt.checks for pair in check.seen).items():
            step = _STEP.match(path)
            is_measured = step and step[0] not in given and not path.endswith(_CODES)
            if is_measured and _NUMBER.fullmatch(text) and abs(value := float(text)) < _LARGEST:
                yield path, value, attempt.verdict


def _plot(row: Row, path: str, values: list[tuple[MatrixCell, float, Verdict]]) -> Plot:
    spacing = max(18, min(110, 560 // len(row.cells)))
    across = {column: LEFT + 36 + spacing * index for index, column in enumerate(row.cells)}
    # From zero, so that a small change looks small.
    ticks = _ticks(min(0, *(value for _, value, _ in values)), max(0, *(value for _, value, _ in values)))

    def height(value: float) -> float:
        return round(BOTTOM - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (BOTTOM - TOP), 1)

    return Plot(
        row,
        path,
        max(across.values()) + 36,
        [(x, column.label) for column, x in across.items()],
        [(height(tick), tick) for tick in ticks],
        [Point(across[cell.column], height(value), value, verdict, cell) for cell, value, verdict in values],
    )


def _ticks(low: float, high: float) -> list[float]:
    if high - low < 1 / _LARGEST:
        return [0, 1]
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 4 >= high - low)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
