"""`repro lock`."""

from typing import Annotated

import typer

from harness.cli import options
from harness.errors import ExitCode, SetupError, UsageError, suggest


def lock(
    selectors: options.Selectors = None,
    at: options.At = None,
    variant: options.VariantName = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Resolve again, even where a lock exists.")
    ] = False,
) -> None:
    """Write the locks of scenarios' cells under images/locks, for runs to use."""
    from harness.cli.progress import TerminalProgress
    from harness.cli.terminal import make_console, plain, print_error
    from harness.run import Bench
    from harness.run.shipping import locks_to_ship

    scenarios = options.load_scenarios(selectors)
    names = {name for scenario in scenarios for name in scenario.variants}
    if variant is not None and variant not in names:
        raise UsageError(f"--variant: no scenario has a variant {variant!r}. {suggest(variant, names)}")
    bench = Bench(TerminalProgress())
    code = ExitCode.AS_EXPECTED
    for cell, request in locks_to_ship(scenarios, options.parse_targets(at, bench), variant, bench):
        try:
            path = bench.locks.ship(request, refresh=refresh)
        except SetupError as error:
            print_error(f"{cell}: {error}")
            code = ExitCode.ERROR
        else:
            make_console().print(
                plain(f"{cell}: {path or 'no lock to keep: it is empty, or its day is not over'}")
            )
    raise typer.Exit(code)
