"""`repro diff`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli import options
from harness.errors import UsageError


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier folder of results.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later folder of results.")],
    form: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="What to write.")
    ] = "text",
    as_json: options.AsJson = False,
) -> None:
    """List regressions, fixes, new failures and cells that stopped running.

    Exits with 1 on a regression, a new failure or an unexpected fix; else with 3 if a cell stopped.
    """
    from harness.cli.progress import TerminalProgress
    from harness.diff import FORMATS, compare
    from harness.results import read_results

    for folder in (old, new):
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `repro run` has stored results in.")
    before, after = read_results([old.absolute()]), read_results([new.absolute()])
    progress = TerminalProgress()
    for problem in (*before.left_out, *after.left_out):
        progress.warn(f"Left out {problem}")
    if not before.results:
        progress.warn(f"{old} has no results, so every cell counts as new.")
    comparison = compare(before.results, after.results)
    sys.stdout.buffer.write(FORMATS["json" if as_json else form](comparison).encode())
    raise typer.Exit(comparison.exit_code)
