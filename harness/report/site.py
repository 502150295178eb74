"""Write the site. Only pages that would differ are written, so that a run pays for its own cells."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from harness.progress import Progress
from harness.report.cell_pages import CellPages
from harness.report.folder import SiteFolder, mark
from harness.report.in_parallel import write_ahead
from harness.report.matrix import Matrix, Table
from harness.report.nights import nights_of
from harness.report.plots import plots_of
from harness.report.rendering import HERE, design, key_of, render_page
from harness.report.scenarios import KeptScenario

INDEX = "index.html"
WORTH_SHARING = 500
"""So many new pages are written on every core."""


def write_pages(matrix: Matrix, out: Path, progress: Progress) -> Path:
    """Give the path of the first page. The caller holds the lock on `out`."""
    folder = SiteFolder(out)
    index_key = key_of(design(), [run.id for run in matrix.runs], matrix.searches, matrix.left_out)
    has_index = folder.claim(INDEX) == index_key  # First, to leave a folder that is not ours untouched.
    for file in sorted(HERE.glob("static/*")):
        if folder.claim(name := f"static/{file.name}") != design():
            folder.write(name, f"/* {mark(design())} */\n{file.read_text(encoding='utf-8')}")
    scenarios = list(matrix.scenarios.values())
    if len(matrix.runs) - folder.count("cells") >= WORTH_SHARING:
        progress.detail(f"Writing the pages of {len(scenarios)} scenarios")
        write_ahead(scenarios, lambda writer: _scenario_writer(matrix, SiteFolder(out, writer)))
        folder.find_logs()
    write = _scenario_writer(matrix, folder)
    for number, scenario in enumerate(scenarios, 1):
        progress.detail(f"Writing the pages of scenario {number} of {len(scenarios)}")
        write(scenario)
    if not has_index:  # Last, so that it never links to a page that is still to come.
        folder.write(INDEX, render_page(INDEX, index_key, matrix=matrix))
    folder.remove_unclaimed("cells", "scenarios", "locks", "static")
    return out / INDEX


def _scenario_writer(matrix: Matrix, folder: SiteFolder) -> Callable[[KeptScenario], None]:
    cell_pages, tables = CellPages(folder), _tables_by_scenario(matrix)

    def write(scenario: KeptScenario) -> None:
        for row in (row for table in tables[scenario.id] for row in table.rows):
            cell_pages.write(row)
        _write_scenario(scenario, tables[scenario.id], matrix, folder)

    return write


def _tables_by_scenario(matrix: Matrix) -> dict[str, list[Table]]:
    tables: dict[str, list[Table]] = defaultdict(list)
    for table in matrix.tables:
        rows = defaultdict(list)
        for row in table.rows:
            rows[row.scenario.id].append(row)
        for scenario, own in rows.items():
            tables[scenario].append(Table(table.engine, own))
    return tables


def _write_scenario(scenario: KeptScenario, tables: list[Table], matrix: Matrix, folder: SiteFolder) -> None:
    rows = [row for table in tables for row in table.rows]
    searches = [
        search for search in reversed(matrix.searches) if search.scenario == scenario.newest.result.scenario
    ]
    cells = [cell for row in rows for cell in row.cells.values()]
    key = key_of(
        design(),
        (scenario.text, searches, [row.observed for row in rows]),
        [run.id for cell in cells for run in cell.runs],
        [(cell.column.label, [flag.sentence for flag in cell.flags]) for cell in cells],
    )
    if folder.claim(scenario.page) == key:
        return
    page = render_page(
        "scenario.html",
        key,
        scenario=scenario,
        tables=tables,
        nights=nights_of(rows),
        plots=[plot for row in rows for plot in plots_of(row)],
        searches=searches,
        probed={run.folder.name: run for cell in cells for run in cell.runs} if searches else {},
    )
    folder.write(scenario.page, page)
