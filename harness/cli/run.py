"""`repro run`."""

import gc
import sys
from contextlib import ExitStack, redirect_stdout
from typing import Annotated, Literal

import typer

from harness.cli import options
from harness.errors import UsageError


def run(
    selectors: options.Selectors = None,
    at: options.At = None,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Run every target that the scenario lists.")
    ] = False,
    variant: options.VariantName = None,
    hardware: Annotated[
        Literal["cuda", "ascend"] | None,
        typer.Option(help="Take real devices of this kind only; never emulate."),
    ] = None,
    as_of: options.AsOf = None,
    attempts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run each cell this often.")
    ] = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    workers: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--workers",
            min=1,
            metavar="WORKERS",
            help="Run this many cells at once. Default: 1, or with --ray as many as the nodes hold.",
        ),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Run only cells that have no result yet, or ended in error.")
    ] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run the Ith of N even parts.")] = None,
    git_bisect: Annotated[
        bool,
        typer.Option(
            "--git-bisect", help="Exit as `git bisect run` expects: 0 passed, 1 reproduced, else 125."
        ),
    ] = False,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
    no_confirm: Annotated[
        bool, typer.Option("--no-confirm", help="Do not run a cell again when its verdict is a surprise.")
    ] = False,
) -> None:
    """Run scenarios on pinned releases, store the results and write the matrix."""
    gc.disable()  # What imports make lasts for ever, and searching it for cycles would slow a short run.
    from harness import api
    from harness.cli.outcome import present
    from harness.run.cluster.joining import go_on_in_child
    from harness.run.selection import Selection
    from harness.terminal import TerminalProgress

    gc.freeze()
    gc.enable()
    if ray is not None and (code := go_on_in_child()) is not None:
        raise typer.Exit(code)
    json_to = sys.stdout if as_json else None
    with ExitStack() as stack:
        if as_json:  # Ray prints its own news of the cluster there.
            stack.enter_context(redirect_stdout(sys.stderr))
        progress = TerminalProgress(side_by_side=ray is not None or (workers or 1) > 1)
        selection = Selection(
            matrix=matrix,
            variant=variant,
            hardware=hardware,
            as_of=api.as_day(as_of),
            attempts=attempts,
            backend=backend,
            image=image,
            base_image=base_image,
            shard=options.parse_shard(shard),
            no_confirm=no_confirm,
        )
        run = stack.enter_context(api.open_run(selectors or (), at or (), selection, results, progress, ray))
        stray = [cell for cell in run.cells if cell.target.pins and not cell.target.unreleased]
        if git_bisect and stray:
            raise UsageError(
                f"--git-bisect would judge {stray[0].target}, not the commit. Pass `--at .` alone."
            )
        code = present(
            run.start(workers, resume), run.store, progress, json_to=json_to, git_bisect=git_bisect
        )
    raise typer.Exit(code)
