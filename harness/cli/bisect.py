"""`repro bisect`."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import options
from harness.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from harness.progress import Progress
    from harness.results.searches import Search

_JSON_KEYS = (
    *("status", "before", "after", "candidates", "confidence", "runs", "reused", "reason", "rate"),
    *("scenario", "variant", "emulated", "axis", "looks_for", "good", "bad", "warnings", "summary"),
)


def bisect(
    selector: Annotated[
        str, typer.Argument(metavar="ID|PATH", help="The scenario, by id, leading number or folder.")
    ],
    good: Annotated[
        str | None,
        typer.Option(
            metavar="X", help="A release, day or revision that passes. If it is the later, the fix is sought."
        ),
    ] = None,
    bad: Annotated[
        str | None,
        typer.Option(metavar="Y", help="One that reproduces. Default for both: from stored results."),
    ] = None,
    at: Annotated[list[str] | None, typer.Option(metavar="TARGET", help="Hold these packages still.")] = None,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="Search the commits of this git repository.")
    ] = None,
    confidence: Annotated[
        float, typer.Option(metavar="P", help="Stop when the answer is this likely.")
    ] = 0.95,
    intermittent: Annotated[
        bool,
        typer.Option("--intermittent", help="Expect a bug that does not always show, as `attempts` does."),
    ] = False,
    max_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Give up after this many new runs.")
    ] = 1000,
    variant: options.VariantName = None,
    hardware: Annotated[
        Literal["cuda", "ascend"] | None,
        typer.Option(help="Take real devices of this kind only; never emulate."),
    ] = None,
    as_of: options.AsOf = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
) -> None:
    """Find the release, commit or dependency that brought a bug, or fixed it."""
    from harness.bisect.bisection import Bisection
    from harness.bisect.question import Wishes, pose
    from harness.bisect.search import Rules
    from harness.bisect.summary import command_for, record
    from harness.results.reading import read_results
    from harness.results.writing import ResultStore
    from harness.run.selection import Selection
    from harness.run.services import Services
    from harness.scenario.versions import Target
    from harness.terminal import TerminalProgress

    if not 0.5 <= confidence < 1:
        raise UsageError(f"--confidence: {confidence:g} is out of range. Give at least 0.5 and less than 1.")
    scenario, *others = options.load_scenarios([selector])
    if others:
        raise UsageError(f"{selector} holds {len(others) + 1} scenarios. Name one of them.")
    try:
        held = Target.parse(" ".join(at or ()))
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None
    selection = Selection(
        variant=variant,
        hardware=hardware,
        as_of=options.parse_as_of(as_of),
        backend=backend,
        image=image,
        base_image=base_image,
    )
    wishes = Wishes(good, bad, held, repo, selection, Rules(confidence, intermittent), max_runs)
    services, started = Services(TerminalProgress()), datetime.datetime.now(datetime.UTC)
    store = ResultStore(results.absolute(), services.redactor)
    known = read_results([store.root]).results
    question = pose(scenario, wishes, known, services)
    store.check()
    services.progress.note(question.title)
    bisection = Bisection(question, services, store, known)
    try:
        status = bisection.run().status
    finally:  # After Ctrl-C too, for as far as it came.
        if finding := bisection.finding:
            search = record(bisection, finding, command_for(selector, question, wishes), started, services)
            _present(search, store.root, services.progress, as_json=as_json)
    raise typer.Exit(ExitCode.AS_EXPECTED if status == "found" else ExitCode.ERROR)


def _present(search: "Search", root: Path, progress: "Progress", *, as_json: bool) -> None:
    from harness.cli.report import write_site
    from harness.results.searches import store_search
    from harness.terminal import make_console, plain, print_json

    path = None
    try:
        path = store_search(search, root)
        progress.note(f"Matrix: {write_site([root], root / 'site', progress)}")
    except Exception as error:  # The finding stands without them.
        progress.warn(f"The {'matrix' if path else 'search'} cannot be written: {error}")
    make_console(stderr=as_json).print(plain(f"\n{search.summary}".rstrip()))
    if as_json:
        print_json({**{key: getattr(search, key) for key in _JSON_KEYS}, "path": path and str(path)})
