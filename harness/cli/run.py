"""`repro run`."""

import gc
import sys
from contextlib import ExitStack, redirect_stdout
from typing import Annotated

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
    hardware: options.RealHardware = None,
    as_of: options.AsOf = None,
    attempts: options.Attempts = None,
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
    expect: Annotated[
        options.Expectation | None, typer.Option(help="Exit with 0 only if every cell gives this verdict.")
    ] = None,
    var: options.Vars = None,
    env: options.Env = None,
    patch: options.PatchFile = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stop in pdb at the symptom's exception, and at breakpoint().")
    ] = False,
    hold: Annotated[
        bool, typer.Option("--hold", help="Keep a failed cell's servers up, and open a shell in it.")
    ] = False,
    confine: options.Confine = False,
    plan: Annotated[
        bool,
        typer.Option("--plan", help="Print each cell's image, devices, downloads and disk. Run nothing."),
    ] = False,
    assume: options.Assume = None,
) -> None:
    """Run scenarios on pinned releases, store the results and write the matrix."""
    gc.disable()  # What imports make lasts for ever, and searching it for cycles would slow a short run.
    from harness import api
    from harness.cli.outcome import present
    from harness.cli.relay import Terminal
    from harness.environment.patches import Diff
    from harness.run.attendance import Attendance
    from harness.run.changes import parse_settings
    from harness.run.cluster.joining import go_on_in_child
    from harness.run.selection import Selection
    from harness.terminal import TerminalProgress

    gc.freeze()
    gc.enable()
    side_by_side = ray is not None or (workers or 1) > 1
    if (debug or hold) and side_by_side:
        raise UsageError("--debug and --hold need your terminal for one cell. Leave out -n and --ray.")
    if (debug or hold) and resume:
        raise UsageError("--debug and --hold need the cell to run. Leave out --resume.")
    if expect and git_bisect:
        raise UsageError("--git-bisect has exit codes of its own. Leave out --expect.")
    options.check_assume(assume, plan=plan)
    if plan and (ray is not None or resume or git_bisect or debug or hold):
        raise UsageError("--plan runs nothing. Leave out --ray, --resume, --git-bisect, --debug and --hold.")
    if ray is not None and (code := go_on_in_child()) is not None:
        raise typer.Exit(code)
    json_to = sys.stdout if as_json else None
    with ExitStack() as stack:
        if as_json and not plan:  # Ray prints its own news of the cluster there.
            stack.enter_context(redirect_stdout(sys.stderr))
        progress = TerminalProgress(side_by_side=side_by_side, live=not (debug or hold))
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
            expect=expect,
            vars=parse_settings("--var", var or ()),
            env=parse_settings("--env", env or ()),
            diff=Diff.read(patch or ()),
            attendance=Attendance(Terminal(as_json), debug, hold) if debug or hold else None,
            confine=confine,
        )
        if plan:
            from harness.cli.previews import present_plan

            previews = api.plan_run(selectors or (), at or (), selection, progress, assume)
            raise typer.Exit(present_plan(previews, as_json=as_json))
        run = stack.enter_context(api.open_run(selectors or (), at or (), selection, results, progress, ray))
        stray = [cell for cell in run.cells if cell.target.pins and not cell.target.unreleased]
        if git_bisect and stray:
            raise UsageError(
                f"--git-bisect would judge {stray[0].target}, not the commit. Pass `--at .` alone."
            )
        code = present(
            run.start(workers, resume),
            run.store,
            progress,
            json_to=json_to,
            git_bisect=git_bisect,
            expect=expect,
        )
    raise typer.Exit(code)
