"""`repro shell` and `repro export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli import options
from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.run.cell import Cell
    from harness.run.services import Services

Selector = Annotated[
    str,
    typer.Argument(
        metavar="ID|PATH",
        help="A scenario, by id, leading number or folder.",
        autocompletion=options.complete_scenario,
    ),
]
At = Annotated[str | None, typer.Option("--at", metavar="TARGET", help="Default: the reported target.")]


def shell(
    selector: Selector,
    at: At = None,
    variant: options.VariantName = None,
    as_of: options.AsOf = None,
    backend: options.Backend = None,
    image: options.Image = None,
    base_image: options.BaseImage = None,
    confine: options.Confine = False,
) -> None:
    """Open a shell in a cell's sandbox, with its commands printed."""
    from harness.cli.relay import relay
    from harness.run.shell import open_shell
    from harness.terminal import make_console, plain

    services, cell = _one_cell(
        selector, at, variant, as_of, backend=backend, image=image, base_image=base_image, confine=confine
    )
    with open_shell(cell, services, options.DEFAULT_RESULTS) as opened:
        console = make_console()
        console.print(plain(f"# {cell}, on {cell.hardware}. What you write here goes when you exit.", "bold"))
        console.print(plain(f"{opened.commands}\n"))
        code = relay(opened)
    raise typer.Exit(code)


def export(
    selector: Selector,
    at: At = None,
    variant: options.VariantName = None,
    as_of: options.AsOf = None,
    base_image: options.BaseImage = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reproduce-ID.")] = None,
) -> None:
    """Write a folder that reproduces a cell with Docker alone, for someone without this harness."""
    from harness.export.folder import export_cell
    from harness.terminal import make_console, plain

    services, cell = _one_cell(selector, at, variant, as_of, base_image=base_image)
    folder = (out or Path(f"reproduce-{cell.scenario.id}")).absolute()
    export_cell(cell, services, folder, options.DEFAULT_RESULTS)
    make_console().print(plain(f"Exported {cell}, on {cell.hardware}. Start at {folder / 'README.md'}"))


def _one_cell(
    selector: str, at: str | None, variant: str | None, as_of: str | None, **where: Any
) -> tuple["Services", "Cell"]:
    from harness import api
    from harness.run.selection import Selection, select_cells
    from harness.run.services import Services
    from harness.terminal import TerminalProgress

    scenarios = api.load_scenarios(selector, progress=TerminalProgress())
    services = Services(TerminalProgress())
    targets = options.parse_targets([at] if at is not None else (), services)
    cells = select_cells(
        scenarios, Selection(targets, variant=variant, as_of=api.as_day(as_of), **where), services
    )
    if len(cells) != 1:
        raise UsageError(f"That is {len(cells)} cells. Name one scenario, and one release with --at.")
    return services, services.pin_latest(cells[0])
