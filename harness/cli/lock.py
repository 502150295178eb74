"""`repro lock`."""

from typing import Annotated

import typer

from harness.cli import options
from harness.cli.terminal import TerminalProgress, make_console, plain, print_error
from harness.errors import ExitCode, SetupError, UsageError, suggest
from harness.run import Bench, Cell
from harness.run.selection import check_releases


def lock(
    selectors: options.Selectors = None,
    at: options.At = None,
    variant: options.VariantName = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Resolve again, even where a lock exists.")
    ] = False,
) -> None:
    """Write the locks of scenarios' cells under images/locks, for runs to use."""
    scenarios, targets = options.load_scenarios(selectors), options.parse_targets(at)
    names = {name for scenario in scenarios for name in scenario.variants}
    if variant is not None and variant not in names:
        raise UsageError(f"--variant: no scenario has a variant {variant!r}. {suggest(variant, names)}")
    bench = Bench(TerminalProgress())
    cells = [
        Cell(scenario, name, target)
        for scenario in scenarios
        for name in scenario.variants
        for target in targets or scenario.document.versions.targets
        if variant in (None, name) and not target.follows_latest
    ]
    code = ExitCode.AS_EXPECTED
    for cell in cells:
        try:
            check_releases(cell, bench, from_file=not targets)
            path = bench.locks.ship(bench.lock_request(cell), refresh=refresh)
        except SetupError as error:
            print_error(f"{cell}: {error}")
            code = ExitCode.ERROR
        else:
            make_console().print(
                plain(f"{cell}: {path or 'no lock to keep, as it is empty or its day is not over'}")
            )
    raise typer.Exit(code)
