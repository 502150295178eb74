"""Write the site."""

import datetime
import gc
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.errors import UsageError
from harness.files import hold
from harness.progress import Progress
from harness.report.cell_pages import CellPages
from harness.report.cells import KeptScenario, MatrixCell
from harness.report.folder import SiteFolder, mark
from harness.report.formats import FORMATS
from harness.report.matrix import Matrix, Row, Table, read_matrix
from harness.report.plots import plots_of
from harness.report.rendering import HERE, design, key_of, render_page
from harness.report.runs import Run
from harness.report.text import web_address

# A scenario's history: its cells down, and the days on which any of them ran across.

MOST_NIGHTS = 30


@dataclass(frozen=True)
class Nights:
    days: list[datetime.date]
    lines: list[tuple[Row, MatrixCell, list[list[Run]]]]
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


# Give a large build a start on every core. Helpers only write pages ahead. The build itself then finds those
# up to date, and meets any failure again.

T = TypeVar("T")

_MOST_HELPERS = 8


def write_ahead(items: Sequence[T], make_writer: Callable[[int], Callable[[T], None]]) -> None:
    """Share out the items among processes. `make_writer` gets each one's number, from 1."""
    import multiprocessing  # Most builds are small, and do not pay for it.

    count = min(len(os.sched_getaffinity(0)), _MOST_HELPERS, len(items))
    if count < 2 or threading.active_count() > 1:  # A fork would inherit another thread's locks, held.
        return
    parent = os.getpid()

    def write_share(number: int) -> None:
        with suppress(Exception, KeyboardInterrupt):
            write = make_writer(number + 1)
            for item in items[number::count]:
                if os.getppid() == parent:
                    write(item)

    context = multiprocessing.get_context("fork")
    helpers = [context.Process(target=write_share, args=[number]) for number in range(count)]
    with ExitStack() as started, suppress(OSError):
        for helper in helpers:
            helper.start()
            started.callback(helper.join)
            started.callback(helper.kill)
        for helper in helpers:
            helper.join()


# Write the site. Only pages that would differ are written, so that a run pays for its own cells.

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


def write_site(folders: Sequence[Path], out: Path, progress: Progress) -> Path:
    """Bring the site up to date, and give its first page."""
    out.mkdir(parents=True, exist_ok=True)
    # Results are read under the lock too, so that of two runs the last to write has seen both.
    with (
        hold(out, on_wait=lambda: progress.note("Waiting for another run to write the matrix")),
        _no_collecting(),
    ):
        return write_pages(read_with_warnings(folders, progress), out.absolute(), progress)


def read_with_warnings(folders: Sequence[Path], progress: Progress) -> Matrix:
    matrix = read_matrix(folders)
    for problem in matrix.left_out:
        progress.warn(f"Left out {problem}")
    return matrix


def site_address(url: str | None) -> str | None:
    if url is not None and not web_address(url):
        raise UsageError(
            f"--site-url: {url!r} is not a web address. Write it as in https://example.org/matrix."
        )
    return url and url.removesuffix("index.html").rstrip("/") + "/"


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Results hold no cycles, and searching thousands of them for some takes longer than reading them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def write_document(
    folders: Sequence[Path], out: Path, form: str, site: str | None, progress: Progress
) -> Path:
    name, text = FORMATS[form].file_name, FORMATS[form].write(read_with_warnings(folders, progress), site)
    out.mkdir(parents=True, exist_ok=True)
    with hold(out):
        folder = SiteFolder(out)
        folder.claim(name)
        folder.write(name, text)
    return out.absolute() / name
