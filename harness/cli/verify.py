"""`repro verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options

if TYPE_CHECKING:
    from harness.verify.outcome import Verification


def verify(
    selectors: Annotated[
        list[str],
        typer.Argument(
            metavar="ID|PATH...",
            help="The bugs that the change should fix. A scenario with no symptom must only pass after it.",
            autocompletion=options.complete_scenario,
        ),
    ],
    before: Annotated[
        str | None, typer.Option(metavar="TARGET", help="A target or a revision. Default: the merge base.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="TARGET", help="A target or a revision. Default: the working tree.")
    ] = None,
    pr: Annotated[int | None, typer.Option(min=1, metavar="NUMBER", help="Test this pull request.")] = None,
    patch: options.PatchFile = None,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="The repository. Default: the one you are in.")
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="The branch that the change is for. Default: main.")
    ] = None,
    at: Annotated[list[str] | None, typer.Option(metavar="TARGET", help="Hold these packages still.")] = None,
    variant: options.VariantName = None,
    hardware: options.RealHardware = None,
    as_of: options.AsOf = None,
    attempts: options.Attempts = None,
    var: options.Vars = None,
    env: options.Env = None,
    backend: options.Backend = None,
    base_image: options.BaseImage = None,
    workers: Annotated[int, typer.Option("-n", "--workers", min=1, help="Run this many cells at once.")] = 1,
    results: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Store results here. Default: reports, or in a checkout the cache."),
    ] = None,
    as_json: options.AsJson = False,
    confine: options.Confine = False,
) -> None:
    """Check that a bug reproduces before a change, and passes after it.

    Exits with 0 if so, 1 if the bug is still there or something else breaks, and 3 if it cannot tell.
    """
    from harness import api
    from harness.cli.outcome import show_result
    from harness.results.model import StoredResult
    from harness.run.changes import parse_settings
    from harness.terminal import TerminalProgress, make_console

    progress, console = TerminalProgress(side_by_side=workers > 1), make_console(stderr=as_json)
    verification = api.verify_fix(
        *selectors,
        before=before,
        after=after,
        pr=pr,
        patch=patch,
        repo=repo,
        base=base,
        at=at or (),
        variant=variant,
        hardware=hardware,
        as_of=as_of,
        attempts=attempts,
        vars=parse_settings("--var", var or ()),
        env=parse_settings("--env", env or ()),
        backend=backend,
        base_image=base_image,
        confine=confine,
        workers=workers,
        results=results,
        progress=progress,
        on_result=lambda result: show_result(console, StoredResult(result, result.folder)),
    )
    present(verification, as_json=as_json)
    raise typer.Exit(verification.exit_code)


def present(verification: "Verification", *, as_json: bool = False) -> None:
    from harness.cli.outcome import describe, show_matrix
    from harness.terminal import TerminalProgress, make_console, plain, print_json

    console = make_console(stderr=as_json)
    if folder := verification.pairs[0].after.folder:
        show_matrix(console, folder.parents[1], TerminalProgress())
    console.print(plain(f"\n{verification.summary}".rstrip()))
    if as_json:
        scenarios = [
            {
                "scenario": pair.after.result.scenario,
                "outcome": pair.outcome,
                "reason": pair.reason,
                "before": describe(pair.before),
                "after": describe(pair.after),
                "different_dependencies": pair.moves,
                "left_out": pair.left_out,
            }
            for pair in verification.pairs
        ]
        cells = [item[side] for item in scenarios for side in ("before", "after")]
        status, summary = verification.status, verification.summary
        print_json({"status": status, "scenarios": scenarios, "cells": cells, "summary": summary})
