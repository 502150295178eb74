"""The public API, on which the commands and the pytest plugin are built. docs/python.md is its manual.

Each function imports what it alone needs, so that a short command starts quickly.
"""

import datetime
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, get_args

from pydantic import Field

from harness import loading
from harness.errors import ReproError as ReproError
from harness.errors import SetupError as SetupError
from harness.errors import UsageError as UsageError
from harness.intake import importing
from harness.intake.importing import ImportedReport as ImportedReport
from harness.judge.verdicts import Verdict as Verdict
from harness.progress import Progress as Progress
from harness.results.model import Result, StoredResult
from harness.results.reading import read_results
from harness.results.searches import Search as Search
from harness.results.searches import store_search
from harness.results.writing import ResultStore
from harness.scenario import catalog
from harness.scenario.fields import parse_day
from harness.scenario.format import Scenario as Scenario
from harness.scenario.versions import Target

if TYPE_CHECKING:
    from harness.intake.matching import Match
    from harness.reduce.outcome import Reduction
    from harness.run.cell import Cell
    from harness.run.preview import Preview
    from harness.run.schedule import Finishing
    from harness.run.selection import Selection
    from harness.verify.outcome import Verification

Location = str | os.PathLike[str]
Format = Literal["html", "markdown", "json", "junit"]
_RESULTS = "reports"


class CellResult(Result):
    """The fields of result.json, and where it is stored."""

    folder: Path | None = Field(default=None, exclude=True)
    """It has the logs. None if the result could not be stored."""
    reused: bool = Field(default=False, exclude=True)

    @classmethod
    def of(cls, stored: StoredResult) -> Self:
        return cls.model_construct(**dict(stored.result), folder=stored.folder, reused=stored.reused)


def load_scenarios(*selectors: Location | Scenario, progress: Progress | None = None) -> list[Scenario]:
    """Load and check scenarios, by id, leading number or folder. With no selector, give all."""
    texts = [os.fspath(item.folder if isinstance(item, Scenario) else item) for item in selectors]
    folders = catalog.find_folders(texts)
    for warning in catalog.passed_over(texts, folders):
        (progress or Progress()).warn(warning)
    catalog.refuse_namesakes(folders)
    return [loading.load_scenario(folder) for folder in folders]


def load_scenario(selector: Location | Scenario, *, progress: Progress | None = None) -> Scenario:
    """As `load_scenarios`, for a selector that names just one."""
    scenario, *others = load_scenarios(selector, progress=progress)
    if others:
        raise UsageError(f"{selector} holds {len(others) + 1} scenarios. Name one of them.")
    return scenario


def load_results(*folders: Location, progress: Progress | None = None) -> list[CellResult]:
    """The stored results, oldest first. One that cannot be read is a warning to `progress`."""
    reading = read_results(result_folders(folders))
    for problem in reading.left_out:
        (progress or Progress()).warn(f"Left out {problem}")
    return [CellResult.of(stored) for stored in reading.results]


def reproduce(
    *scenarios: Location | Scenario,
    at: str | Iterable[str] = (),
    matrix: bool = False,
    variant: str | None = None,
    hardware: Literal["cuda", "ascend"] | None = None,
    as_of: datetime.date | str | None = None,
    attempts: int | None = None,
    confirm: bool = True,
    backend: Literal["venv", "docker"] | None = None,
    image: Literal["built", "official"] | None = None,
    base_image: str | None = None,
    workers: int = 1,
    resume: bool = False,
    results: Location = _RESULTS,
    progress: Progress | None = None,
    on_result: Callable[[CellResult], None] | None = None,
    expect: Verdict | None = None,
    vars: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    patch: Location | Sequence[Location] | None = None,
    confine: bool = False,
) -> list[CellResult]:
    """Run scenarios as `repro run` does, and give each cell's result. `on_result` gets each as it ends."""
    from harness.environment.patches import Diff
    from harness.run.selection import Selection

    if min(workers, 1 if attempts is None else attempts) < 1:
        raise UsageError("`workers` and `attempts` must be at least 1.")
    selection = Selection(
        (),
        matrix,
        variant,
        hardware,
        as_day(as_of),
        attempts,
        backend,
        image,
        base_image,
        no_confirm=not confirm,
        expect=expect,
        vars=vars or {},
        env=env or {},
        diff=Diff.read(_paths(patch)),
        confine=confine,
    )
    with open_run(scenarios, _texts(at), selection, Path(results), progress or Progress()) as run:
        return [*map(CellResult.of, _gather(run.start(workers, resume), on_result))]


def verify_fix(
    *scenarios: Location | Scenario,
    before: str | None = None,
    after: str | None = None,
    pr: int | None = None,
    patch: Location | Sequence[Location] | None = None,
    repo: Location | None = None,
    base: str | None = None,
    at: str | Iterable[str] = (),
    variant: str | None = None,
    hardware: Literal["cuda", "ascend"] | None = None,
    as_of: datetime.date | str | None = None,
    attempts: int | None = None,
    vars: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    backend: Literal["venv", "docker"] | None = None,
    base_image: str | None = None,
    workers: int = 1,
    results: Location | None = None,
    progress: Progress | None = None,
    on_result: Callable[[CellResult], None] | None = None,
    confine: bool = False,
) -> "Verification":
    """Test a change as `repro verify` does."""
    from harness.environment.patches import Diff
    from harness.run.schedule import run_cells
    from harness.run.selection import Selection, blank_cells
    from harness.run.services import Services
    from harness.verify.outcome import Verification, compare
    from harness.verify.sides import Sides, Wishes, results_folder

    if not scenarios or min(workers, 1 if attempts is None else attempts) < 1:
        raise UsageError("Name a scenario, and give at least 1 for `workers` and `attempts`.")
    loaded, services = load_scenarios(*scenarios, progress=progress), Services(progress)
    diff = Diff.read(_paths(patch))
    wishes = Wishes(before, after, None if repo is None else os.fspath(repo), base, pr, diff, _held(at))
    selection = Selection((), False, variant, hardware, as_day(as_of), attempts, backend, None, base_image)
    selection = replace(selection, no_confirm=True, vars=vars or {}, env=env or {}, confine=confine)
    pairs = [
        Sides(blank, wishes, services).choose()
        for blank in blank_cells(loaded, selection, services, is_gate=True)
    ]
    store = ResultStore(
        (results_folder() if results is None else Path(results)).absolute(), services.redactor
    )
    store.check()
    found = _gather(
        run_cells([cell for pair in pairs for cell in pair], services, store, workers=workers), on_result
    )
    return Verification([*map(compare, pairs, found[::2], found[1::2])])


def find_culprit(
    scenario: Location | Scenario,
    *,
    good: str | None = None,
    bad: str | None = None,
    at: str | Iterable[str] = (),
    repo: Location | None = None,
    confidence: float | None = None,
    intermittent: bool = False,
    confirm: bool = True,
    max_runs: int = 1000,
    variant: str | None = None,
    hardware: Literal["cuda", "ascend"] | None = None,
    as_of: datetime.date | str | None = None,
    backend: Literal["venv", "docker"] | None = None,
    image: Literal["built", "official"] | None = None,
    base_image: str | None = None,
    results: Location = _RESULTS,
    progress: Progress | None = None,
    on_result: Callable[[Search, Path | None], None] | None = None,
    confine: bool = False,
) -> Search:
    """Bisect as `repro bisect` does. `on_result` gets the search and its file, also after an interruption."""
    from harness.bisect.bisection import Bisection
    from harness.bisect.question import Wishes, pose
    from harness.bisect.search import Rules
    from harness.bisect.summary import command_for, record
    from harness.run.selection import Selection
    from harness.run.services import Services

    if confidence is not None and not 0.5 <= confidence < 1:
        raise UsageError(f"--confidence: {confidence:g} is out of range. Give at least 0.5 and less than 1.")
    loaded = load_scenario(scenario, progress=progress)
    held = _held(at)
    rules = (
        Rules(intermittent=intermittent)
        if confidence is None
        else Rules(confidence, intermittent, "if-unsure")
    )
    rules = rules if confirm else replace(rules, confirms="never")
    selection = Selection((), False, variant, hardware, as_day(as_of), None, backend, image, base_image)
    selection = replace(selection, confine=confine)
    repository = None if repo is None else os.fspath(repo)
    wishes = Wishes(good, bad, held, repository, selection, rules, max_runs)
    services, started = Services(progress), datetime.datetime.now(datetime.UTC)
    store = ResultStore(Path(results).absolute(), services.redactor)
    known = read_results([store.root]).own
    question = pose(loaded, wishes, known, services)
    store.check()
    services.progress.note(question.title)
    bisection = Bisection(question, services, store, known)
    try:
        bisection.run()
    finally:
        if bisection.finding:
            selector = os.fspath(scenario.folder if isinstance(scenario, Scenario) else scenario)
            command, path = command_for(selector, question, wishes), None
            search = record(bisection, bisection.finding, command, started, services)
            try:
                path = store_search(search, store.root)
            except Exception as error:  # The finding stands without it.
                services.progress.warn(f"The search cannot be written: {error}")
            if on_result:
                on_result(search, path)
    return search


def import_report(
    source: Location, *, out: Location = "scenarios", progress: Progress | None = None
) -> ImportedReport:
    """Draft a scenario from a bug report, in a new folder within `out`. Nothing from the report is run."""
    return importing.draft_report(os.fspath(source), Path(out), progress or Progress())[0]


def match_report(source: Location, *scenarios: Location, progress: Progress | None = None) -> "list[Match]":
    """The scenarios whose bug a log or a report shows, the best first. By default, all are compared."""
    from harness.intake.matching import find_matches

    folders = catalog.find_folders([os.fspath(item) for item in scenarios])
    return find_matches(importing.read_findings(os.fspath(source)), folders, progress or Progress())


def reduce_scenario(
    scenario: Location | Scenario,
    *,
    out: Location = "scenarios",
    at: str | None = None,
    fixed: str | None = None,
    attempts: int | None = None,
    max_runs: int = 200,
    variant: str | None = None,
    hardware: Literal["cuda", "ascend"] | None = None,
    as_of: datetime.date | str | None = None,
    backend: Literal["venv", "docker"] | None = None,
    image: Literal["built", "official"] | None = None,
    base_image: str | None = None,
    confine: bool = False,
    results: Location = _RESULTS,
    progress: Progress | None = None,
) -> "Reduction":
    """Shrink a scenario as `repro reduce` does."""
    from harness.reduce import reduction
    from harness.run.selection import Selection

    selection = Selection((), False, variant, hardware, as_day(as_of), attempts, backend, image, base_image)
    return reduction.reduce_scenario(
        load_scenario(scenario, progress=progress),
        out=out,
        at=at,
        fixed=fixed,
        selection=replace(selection, confine=confine),
        max_runs=max_runs,
        results=results,
        progress=progress,
    )


def write_report(
    *folders: Location,
    out: Location | None = None,
    format: Format = "html",
    site_url: str | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write the matrix into `out`, by default `site` in the first folder, and give its first file."""
    from harness.report.folder import ForeignFileError
    from harness.report.site import site_address, write_document, write_site

    if format not in get_args(Format):
        raise UsageError(f"There is no format {format!r}. Choose from {', '.join(get_args(Format))}.")
    roots, address = result_folders(folders), site_address(site_url)
    site = roots[0] / "site" if out is None else Path(out)
    if out is not None and site.exists() and not site.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    try:
        if format == "html":
            return write_site(roots, site, progress or Progress())
        return write_document(roots, site, format, address, progress or Progress())
    except ForeignFileError as error:
        raise UsageError(f"{error.strerror}: {error.filename}. Move it, or pass another --out.") from None


# The commands need these too. They are not public.


@dataclass(frozen=True)
class Run:
    cells: "list[Cell]"
    store: ResultStore
    start: "Callable[[int | None, bool], Finishing]"
    """Takes the number of workers, and whether to resume."""


@contextmanager
def open_run(
    selectors: Sequence[Location | Scenario],
    at: Sequence[str],
    selection: "Selection",
    results: Path,
    progress: Progress,
    ray: str | None = None,
) -> Iterator[Run]:
    """Choose the cells, and refuse bad input. Nothing runs yet."""
    from harness.run.cluster.joining import join_cluster
    from harness.run.resume import EarlierResults
    from harness.run.schedule import run_cells
    from harness.run.selection import expand_target, select_cells
    from harness.run.services import Services

    def start(workers: int | None, resume: bool) -> "Finishing":
        store.check()
        stored = read_results([store.root]).results if resume else []
        if cluster:
            return cluster.run_cells(cells, store, most=workers, earlier=stored)
        return run_cells(cells, services, store, workers=workers or 1, earlier=EarlierResults(stored))

    scenarios, services = load_scenarios(*selectors, progress=progress), Services(progress)
    targets = [target for text in at for target in expand_target(text, services.index)]
    store = ResultStore(results.absolute(), services.redactor)
    with ExitStack() as stack:
        cluster = None if ray is None else stack.enter_context(join_cluster(ray, services))
        cells = select_cells(
            scenarios, replace(selection, at=targets), cluster.services if cluster else services
        )
        yield Run(cells, store, start)


def plan_run(
    selectors: Sequence[Location | Scenario],
    at: Sequence[str],
    selection: "Selection",
    progress: Progress,
    assume: str | None = None,
) -> "list[Preview]":
    """Choose the cells as `open_run` does, and say what a run would do with each."""
    from harness.run.preview import Previewer, services_assuming
    from harness.run.selection import expand_target, select_cells

    services = services_assuming(assume, progress)
    scenarios = load_scenarios(*selectors, progress=progress)
    targets = [target for text in at for target in expand_target(text, services.index)]
    cells = select_cells(scenarios, replace(selection, at=targets), services)
    return [*map(Previewer(services).preview, cells)]


def as_day(day: datetime.date | str | None) -> datetime.date | None:
    try:
        return None if day is None else parse_day(str(day))
    except ValueError as error:
        raise UsageError(f"--as-of: {error}.") from None


def _gather(finishing: "Finishing", on_result: Callable[[CellResult], None] | None) -> list[StoredResult]:
    finished = {}
    with closing(finishing):
        for index, stored in finishing:
            finished[index] = stored
            if on_result:
                on_result(CellResult.of(stored))
    return [finished[index] for index in sorted(finished)]


def _paths(given: Location | Sequence[Location] | None) -> list[Path]:
    return [*map(Path, [given] if isinstance(given, str | os.PathLike) else given or ())]


def _held(at: str | Iterable[str]) -> Target:
    try:
        return Target.parse(" ".join(_texts(at)))
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None


def _texts(at: str | Iterable[str]) -> list[str]:
    return [at] if isinstance(at, str) else [*at]


def result_folders(folders: Sequence[Location]) -> list[Path]:
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `repro run` has stored results in.")
    return [*map(Path, folders)] or [Path(_RESULTS)]
