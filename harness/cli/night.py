"""`repro night`."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import nights, options
from harness.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from harness.night.record import NightRecord
    from harness.night.running import Night
    from harness.run.services import Services


def night(
    selectors: options.Selectors = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="Stop after this long, as in 3h, 1h30m or 90s.")
    ] = "3h",
    plan: Annotated[bool, typer.Option("--plan", help="Print what would run, and run nothing.")] = False,
    assume: options.Assume = None,
    results: options.Results = options.DEFAULT_RESULTS,
    history: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Earlier results, besides those in --results. May be repeated."),
    ] = None,
    repo: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH_OR_URL", help="An engine's git repository. May be repeated."),
    ] = None,
    no_tip: Annotated[
        bool, typer.Option("--no-tip", help="Use no repository: run no tip, and search no commits.")
    ] = False,
    no_fill: Annotated[
        bool, typer.Option("--no-fill", help="Run no unlisted release, except at a boundary.")
    ] = False,
    no_bisect: Annotated[bool, typer.Option("--no-bisect", help="Do not bisect regressions.")] = False,
    recheck_after: Annotated[
        int, typer.Option(min=0, max=36500, metavar="DAYS", help="Run an unchanged cell again at this age.")
    ] = 7,
    max_cells: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run at most this many cells, besides searches.")
    ] = None,
    variant: options.VariantName = None,
    hardware: options.RealHardware = None,
    backend: options.Backend = None,
    workers: Annotated[
        int, typer.Option("-n", "--workers", min=1, metavar="WORKERS", help="Run this many cells at once.")
    ] = 1,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Take the Ith of N even parts of the scenarios.")
    ] = None,
    confine: options.Confine = False,
    as_json: options.AsJson = False,
) -> None:
    """Run the newest releases and what else is due within a time budget, and bisect the regressions."""
    from harness import api
    from harness.cli.outcome import show_matrix
    from harness.night.budget import parse_budget
    from harness.night.running import Night, Options
    from harness.run.preview import services_assuming
    from harness.run.selection import Selection
    from harness.terminal import TerminalProgress, make_console

    options.check_assume(assume, plan=plan)
    progress = TerminalProgress(side_by_side=workers > 1)
    wishes = Options(
        budget=parse_budget(budget),
        selection=Selection(
            variant=variant,
            hardware=hardware,
            backend=backend,
            shard=options.parse_shard(shard),
            confine=confine,
        ),
        results=results,
        history=[folder.absolute() for folder in history or ()],
        repositories=repo or (),
        workers=workers,
        most_cells=max_cells,
        recheck_after=datetime.timedelta(days=recheck_after),
        tip=not no_tip,
        fill=not no_fill,
        bisect=not no_bisect,
    )
    if repo and no_tip:
        raise UsageError("--no-tip uses no repository. Leave out --repo, or --no-tip.")
    for folder in (results, *(history or ())):
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file. Name a folder of results.")
    for folder in (folder for folder in history or () if not folder.exists()):
        progress.warn(f"--history: {folder} does not exist, as is right only on the first night.")
    services = services_assuming(assume, progress)
    tonight = Night(api.load_scenarios(*selectors or (), progress=progress), wishes, services)
    if plan:
        record, faults = tonight.plan(), _unplaceable(tonight, services) if assume else []
        code = ExitCode.ERROR if faults else ExitCode.AS_EXPECTED
        record = record.model_copy(update={"notes": [*record.notes, *faults]})
        _show(record, as_json=as_json, exit_code=code or record.exit_code)
        raise typer.Exit(code)
    tonight.store.check()
    try:
        tonight.run()
    finally:
        record = tonight.record
        _show(record, as_json=as_json, exit_code=record.exit_code)
    show_matrix(make_console(stderr=True), tonight.store.root, progress)
    raise typer.Exit(record.exit_code)


def _unplaceable(tonight: "Night", services: "Services") -> list[str]:
    """Among the cells whose `error` would fail a night. An unlisted release may well have no lock."""
    from harness.run.preview import Previewer

    previews = map(Previewer(services).preview, tonight.required_cells)
    faults = (f"{item.cell} cannot be placed. {item.reason}" for item in previews if item.status == "error")
    return [*map(services.redactor.text, faults)]


def _show(record: "NightRecord", *, as_json: bool, exit_code: int) -> None:
    from harness.night.summary import as_markdown
    from harness.terminal import make_console, plain, print_json, say

    markdown = plain(as_markdown([record]))
    say(make_console(stderr=as_json), markdown)
    if as_json:
        print_json({**record.model_dump(mode="json"), "exit_code": int(exit_code)})
    if record.status != "planned":
        nights.add_to_job_summary(markdown.plain)
