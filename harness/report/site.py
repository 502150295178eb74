"""Write the site."""

import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from harness.errors import UsageError
from harness.files import hold
from harness.progress import Progress
from harness.report.cell_pages import CellPages, room_for_a_page
from harness.report.cells import KeptScenario
from harness.report.failure_words import failure_words
from harness.report.features import feature_grid
from harness.report.folder import INCOMPLETE, SiteFolder, mark
from harness.report.formats import FORMATS
from harness.report.grids import Grids
from harness.report.locks import KeptLocks
from harness.report.matrix import Matrix, read_matrix
from harness.report.rendering import HERE, design, key_of, render_page
from harness.report.run_index import RunIndex
from harness.report.runs import ResultGoneError, Run
from harness.report.scenario_pages import tables_by_scenario, write_scenario
from harness.report.text import web_address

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
FEATURES = "features.html"
COMPARE = "compare.html"
RUN_INDEX = ".repro-runs"
WORTH_SHARING = 500
"""So many new pages are written on every core."""
WORTH_REMEMBERING = 200
"""A site of so many runs keeps an index of them."""


def write_pages(matrix: Matrix, out: Path, progress: Progress, index: RunIndex | None = None) -> Path:
    """Give the path of the first page. The caller holds the lock on `out`."""
    folder, index = SiteFolder(out), index or RunIndex()
    found = folder.claim(INDEX)  # First, to leave a folder that is not ours untouched.
    for file in sorted(HERE.glob("static/*")):
        if folder.claim(name := f"static/{file.name}") != design():
            folder.write(name, f"/* {mark(design())} */\n{file.read_text(encoding='utf-8')}")
    scenarios = list(matrix.scenarios.values())
    if len(matrix.runs) - folder.count("cells") >= WORTH_SHARING + len(matrix.runs) // 10:
        progress.detail(f"Writing the pages of {len(scenarios)} scenarios")
        write_ahead(scenarios, lambda writer: _scenario_writer(matrix, SiteFolder(out, writer)))
        folder.find_logs()
    write = _scenario_writer(matrix, folder)
    for number, scenario in enumerate(scenarios, 1):
        progress.detail(f"Writing the pages of scenario {number} of {len(scenarios)}")
        write(scenario)
    subjects = [column.subject for table in matrix.tables for column in table.columns]
    runs = "".join(run.digest for run in matrix.runs)
    unverified = [cell.shown.id for _, cell in matrix.unverified]
    key = key_of(design(), runs, subjects, matrix.searches, matrix.left_out, unverified)
    features = feature_grid(matrix)
    for name, shown in ((FEATURES, features), (COMPARE, scenarios)):
        own_key = key if name == FEATURES else key_of(design(), list(matrix.scenarios))
        if not shown:
            folder.remove(name)
        elif folder.claim(name) != own_key:
            folder.write(name, render_page(name, own_key, shown=shown))
    if found == key:
        index.keep_words()
    else:  # Last, so that it never links to a page that is still to come.
        folder.write(INDEX, _first_page(matrix, key, index, has_features=bool(features)))
    folder.remove_unclaimed("cells", "history", "scenarios", "locks", "static")
    return out / INDEX


def _first_page(matrix: Matrix, key: str, index: RunIndex, *, has_features: bool) -> str:
    incomplete: list[Run] = []

    def find_words(run: Run) -> tuple[str, bool]:
        words, is_whole = failure_words(run)
        incomplete.extend([run] * (not is_whole))
        return words, is_whole

    grids = Grids(matrix.tables, "", lambda run: index.words(run, find_words))
    names = {"matrix": matrix, "grids": grids.grids, "style": grids.style, "has_features": has_features}
    return render_page(INDEX, INCOMPLETE if incomplete else key, **names)


def _scenario_writer(matrix: Matrix, folder: SiteFolder) -> Callable[[KeptScenario], None]:
    locks, tables = KeptLocks(folder), tables_by_scenario(matrix)
    cell_pages = CellPages(folder, locks, room_for_a_page(matrix))

    def write(scenario: KeptScenario) -> None:
        for row in (row for table in tables[scenario.id] for row in table.rows):
            cell_pages.write(row)
        write_scenario(scenario, tables[scenario.id], matrix, folder, locks)

    return write


def write_site(folders: Sequence[Path], out: Path, progress: Progress) -> Path:
    """Bring the site up to date, and give its first page."""
    out.mkdir(parents=True, exist_ok=True)
    # Results are read under the lock too, so that of two runs the last to write has seen both.
    with (
        hold(out, on_wait=lambda: progress.note("Waiting for another run to write the matrix")),
        _no_collecting(),
    ):
        with suppress(ResultGoneError):  # The second reading leaves it out, or says that it is damaged.
            return _read_and_write(folders, out.absolute(), progress)
        SiteFolder(out).remove(RUN_INDEX)
        return _read_and_write(folders, out.absolute(), progress)


def _read_and_write(folders: Sequence[Path], out: Path, progress: Progress) -> Path:
    folder, index = SiteFolder(out), RunIndex()
    if folder.claim(RUN_INDEX) == design():
        index.load(folder.read_lines(RUN_INDEX))
    matrix = read_with_warnings(folders, progress, index)
    first_page = write_pages(matrix, out, progress, index)
    if len(matrix.runs) < WORTH_REMEMBERING:
        folder.remove(RUN_INDEX)
    elif index.has_changed:
        folder.write_lines(RUN_INDEX, design(), index.dump())
    return first_page


def read_with_warnings(folders: Sequence[Path], progress: Progress, index: RunIndex | None = None) -> Matrix:
    matrix = read_matrix(folders, index)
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
