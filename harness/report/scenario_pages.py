"""Write a scenario's page, and the list of its runs whose packages can be compared."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from harness.report.cell_pages import choice_of, name_of_cell
from harness.report.cells import KeptScenario, MatrixCell
from harness.report.folder import INCOMPLETE, SiteFolder
from harness.report.grids import Grids
from harness.report.locks import KeptLocks
from harness.report.matrix import Matrix, Row, Table
from harness.report.plots import plots_of
from harness.report.rendering import design, key_of, render_page, render_script
from harness.report.runs import Run
from harness.report.text import SYMBOLS, shorten, showable

# A scenario's history: its cells down, and the days on which any of them ran across.

MOST_NIGHTS = 30


@dataclass(frozen=True)
class Nights:
    days: list[datetime.date]
    lines: list[tuple[Row, MatrixCell, Markup]]
    """For each cell, the table's cells: on each day, the last run with each verdict."""
    earlier_days: int


def nights_of(rows: Sequence[Row]) -> Nights:
    cells = [(row, cell) for row in rows for cell in row.cells.values()]
    every_day = sorted({run.started.date() for _, cell in cells for run in cell.runs})
    days = every_day[-MOST_NIGHTS:]
    lines = []
    for row, cell in cells:
        by_day: dict[datetime.date, dict[str, str]] = defaultdict(dict)
        for run in cell.runs:
            links, verdict = by_day[run.started.date()], run.facts.verdict
            links.pop(verdict, None)
            label = f"{verdict}, {run.when}"
            link = f'href="../{run.page}" title="{label}" aria-label="{label}"'
            links[verdict] = f'<a class="{verdict}" {link}>{SYMBOLS[verdict]}</a>'
        if cell.runs[-1].day >= days[0]:
            html = "".join(f"<td>{''.join(by_day[day].values())}</td>" for day in days)
            lines.append((row, cell, Markup(html)))
    return Nights(days, lines, len(every_day) - len(days))


def tables_by_scenario(matrix: Matrix) -> dict[str, list[Table]]:
    tables: dict[str, list[Table]] = defaultdict(list)
    for table in matrix.tables:
        rows = defaultdict(list)
        for row in table.rows:
            rows[row.scenario.id].append(row)
        for scenario, own in rows.items():
            tables[scenario].append(Table(table.engine, own))
    return tables


def write_scenario(
    scenario: KeptScenario, tables: list[Table], matrix: Matrix, folder: SiteFolder, locks: KeptLocks
) -> None:
    rows = [row for table in tables for row in table.rows]
    searches = [
        search for search in reversed(matrix.searches) if search.scenario == scenario.newest.facts.scenario
    ]
    cells = [cell for row in rows for cell in row.cells.values()]
    key = key_of(
        design(),
        (scenario.id, scenario.text, searches, [row.observed for row in rows]),
        "".join(run.digest for cell in cells for run in cell.runs),
        [(cell.column.label, cell.column.subject, [flag.sentence for flag in cell.flags]) for cell in cells],
    )
    choices = [(row, cell, run, locks.script(run)) for row, cell, run in _with_distinct_locks(rows)]
    if folder.claim(name := f"scenarios/{scenario.file_name}.js") != key:
        listed = [_choice(row, cell, run, script) for row, cell, run, script in choices if script]
        own_key = key if len(listed) == len(choices) else INCOMPLETE
        folder.write(name, render_script(own_key, "received", name, listed))
    if folder.claim(scenario.page) == key:
        return
    grids = Grids(tables, "../")
    page = render_page(
        "scenario.html",
        key,
        scenario=scenario,
        grids=grids.grids,
        style=grids.style,
        nights=nights_of(rows),
        plots=[plot for row in rows for plot in plots_of(row)],
        searches=searches,
        probed={run.path.rpartition("/")[2]: run for cell in cells for run in cell.runs} if searches else {},
    )
    folder.write(scenario.page, page)


def _with_distinct_locks(rows: Sequence[Row]) -> Iterator[tuple[Row, MatrixCell, Run]]:
    for row in rows:
        for cell in row.cells.values():
            newest = {run.facts.lock_digest: run for run in (*cell.runs, cell.shown)}
            yield from ((row, cell, run) for digest, run in newest.items() if digest)


def _choice(row: Row, cell: MatrixCell, run: Run, script: str) -> dict[str, str]:
    target = " ".join(filter(None, (cell.column.label, shorten(cell.column.subject, 40))))
    return {
        "name": choice_of(name_of_cell(row, cell), run),
        "row": showable(f"{cell.column.engine}, {row.label}: {row.setup.device}"),
        "label": showable(f"{shorten(target, 100)}: {run.facts.verdict} on {run.day}"),
        "page": run.page,
        "lock": script,
    }
