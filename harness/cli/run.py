"""`repro run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli import options, outcome
from harness.cli.report import write_site
from harness.cli.terminal import TerminalProgress, make_console, plain, print_json
from harness.errors import explain_os_error
from harness.results import ResultStore, StoredResult
from harness.run import Bench, Selection, run_cell, select_cells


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
    results: Annotated[
        Path, typer.Option(metavar="DIR", help="Store results here.")
    ] = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
) -> None:
    """Run scenarios on pinned releases, store the results and write the matrix."""
    selection = Selection(
        options.parse_targets(at), matrix, variant, hardware, options.parse_as_of(as_of), attempts
    )
    scenarios = options.load_scenarios(selectors)
    progress = TerminalProgress()
    bench = Bench(progress)
    cells = select_cells(scenarios, selection, bench)
    store = ResultStore(results.absolute(), bench.redactor)
    store.check()
    console = make_console(stderr=as_json)
    finished: list[StoredResult] = []
    try:
        for number, cell in enumerate(cells, 1):
            progress.heading(f"[{number}/{len(cells)}] {cell}, on {cell.hardware}")
            finished.append(run_cell(cell, bench, store))
            outcome.show_result(console, finished[-1].result)
    finally:  # After Ctrl-C too: what has finished is stored, and is shown.
        if as_json:
            print_json({"cells": [outcome.as_json(stored) for stored in finished]})
        if finished:
            outcome.show_table(console, [stored.result for stored in finished])
            try:
                console.print(plain(f"\nMatrix: {write_site([store.root], store.root / 'site', progress)}"))
            except OSError as error:
                progress.warn(f"The matrix cannot be written. {explain_os_error(error)}")
    raise typer.Exit(outcome.exit_code([stored.result for stored in finished]))
