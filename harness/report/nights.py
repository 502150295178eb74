"""A scenario's history: its cells down, and the days on which any of them ran across."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.report.cells import Cell
from harness.report.matrix import Row
from harness.report.runs import Run

MOST_NIGHTS = 30


@dataclass(frozen=True)
class Nights:
    days: list[datetime.date]
    lines: list[tuple[Row, Cell, list[list[Run]]]]
    """For each cell and day, the last run with each verdict."""
    earlier_days: int


def nights_of(rows: Sequence[Row]) -> Nights:
    cells = [(row, cell) for row in rows for cell in row.cells.values()]
    every_day = sorted({run.day for _, cell in cells for run in cell.runs})
    days = every_day[-MOST_NIGHTS:]
    lines = []
    for row, cell in cells:
        by_day: dict[datetime.date, dict[str, Run]] = defaultdict(dict)
        for run in cell.runs:
            by_day[run.day][run.result.verdict] = run
        if cell.runs[-1].day >= days[0]:
            lines.append(
                (row, cell, [sorted(by_day[day].values(), key=lambda run: run.started) for day in days])
            )
    return Nights(days, lines, len(every_day) - len(days))
