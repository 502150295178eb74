"""`repro reduce`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import ExitCode


def reduce(
    selector: Annotated[
        str,
        typer.Argument(
            metavar="ID|PATH",
            help="The scenario, by id, leading number or folder.",
            autocompletion=options.complete_scenario,
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Make the new scenario's folder in this one.")
    ] = Path("scenarios"),
    at: Annotated[
        str | None, typer.Option(metavar="TARGET", help="Reduce on this target, and not on the reported one.")
    ] = None,
    fixed: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET", help="The result must pass here. Default: a listed target that should."
        ),
    ] = None,
    attempts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give each trial this many runs to reproduce.")
    ] = None,
    max_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Write the best so far after this many new runs.")
    ] = 200,
    variant: options.VariantName = None,
    hardware: options.RealHardware = None,
    as_of: options.AsOf = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    results: options.Results = options.DEFAULT_RESULTS,
    as_json: options.AsJson = False,
    confine: options.Confine = False,
) -> None:
    """Shrink a scenario to the flags, variables, steps, request fields and devices that its symptom needs."""
    from dataclasses import asdict

    from harness import api
    from harness.redaction import Redactor
    from harness.terminal import TerminalProgress, make_console, plain, print_json

    found = api.reduce_scenario(
        selector,
        out=out,
        at=at,
        fixed=fixed,
        attempts=attempts,
        max_runs=max_runs,
        variant=variant,
        hardware=hardware,
        as_of=as_of,
        backend=backend,
        image=image,
        base_image=base_image,
        confine=confine,
        results=results,
        progress=TerminalProgress(),
    )
    make_console(stderr=as_json).print(plain(f"\n{found.summary}"))
    if as_json:
        document = {**asdict(found), "path": str(found.path.absolute()), "trials": str(found.trials)}
        print_json(Redactor.for_user().value(document, keep=("status", "path", "trials")))
    raise typer.Exit(ExitCode.AS_EXPECTED if found.status == "reduced" else ExitCode.ERROR)
