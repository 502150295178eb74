"""`repro bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.errors import ExitCode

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
        float | None,
        typer.Option(
            metavar="P", help="Stop as soon as the answer is this likely. Default: 0.95, and confirmed."
        ),
    ] = None,
    intermittent: Annotated[
        bool,
        typer.Option("--intermittent", help="Expect a bug that does not always show, as `attempts` does."),
    ] = False,
    max_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Give up after this many new runs.")
    ] = 1000,
    variant: options.VariantName = None,
    hardware: options.RealHardware = None,
    as_of: options.AsOf = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
    no_confirm: Annotated[
        bool, typer.Option("--no-confirm", help="Stop at the boundary, with no run to confirm it.")
    ] = False,
    confine: options.Confine = False,
) -> None:
    """Find the release, commit or dependency that brought a bug, or fixed it."""
    from harness import api
    from harness.terminal import TerminalProgress

    progress = TerminalProgress()
    search = api.find_culprit(
        selector,
        good=good,
        bad=bad,
        at=at or (),
        repo=repo,
        confidence=confidence,
        intermittent=intermittent,
        confirm=not no_confirm,
        max_runs=max_runs,
        variant=variant,
        hardware=hardware,
        as_of=as_of,
        backend=backend,
        image=image,
        base_image=base_image,
        confine=confine,
        results=results,
        progress=progress,
        on_result=lambda search, path: _present(search, path, results, progress, as_json=as_json),
    )
    raise typer.Exit(ExitCode.AS_EXPECTED if search.status == "found" else ExitCode.ERROR)


def _present(search: "Search", path: Path | None, root: Path, progress: "Progress", *, as_json: bool) -> None:
    from harness.api import write_report
    from harness.terminal import make_console, plain, print_json

    try:
        progress.note(f"Matrix: {write_report(root, progress=progress)}")
    except Exception as error:  # The finding stands without it.
        progress.warn(f"The matrix cannot be written: {error}")
    make_console(stderr=as_json).print(plain(f"\n{search.summary}".rstrip()))
    if as_json:
        print_json({**{key: getattr(search, key) for key in _JSON_KEYS}, "path": path and str(path)})
