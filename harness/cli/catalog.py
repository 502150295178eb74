"""`repro list`, `repro check`, `repro schema` and `repro lock`."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness import locations
from harness.cli import options
from harness.errors import ExitCode, SetupError, UsageError, suggest
from harness.scenario.catalog import FILE_NAME, refuse_namesakes

if TYPE_CHECKING:
    from harness.run.services import Services
    from harness.scenario.format import Scenario

# `repro list`, `repro check`, `repro schema` and `repro docs`.


def list_scenarios(selectors: options.Selectors = None, as_json: options.AsJson = False) -> None:
    """List scenarios, with their targets and variants."""
    from harness.terminal import make_console, make_table, plain, print_error, print_json

    folders, entries = options.scenario_folders(selectors), []
    for folder in folders:
        try:
            entries.append((None if as_json else _shipped_entry(folder)) or _describe(folder))
        except UsageError as error:  # One broken scenario does not hide the others.
            print_error(str(error))
    if as_json:
        print_json({"scenarios": entries})
    else:
        table = make_table("Scenario", "Reported on", "Variants", "Title")
        for entry in entries:
            columns = entry["id"], entry["targets"][0] or "-", ", ".join(entry["variants"]), entry["title"]
            table.add_row(*map(plain, columns))
        make_console().print(table, soft_wrap=False)
    if len(entries) < len(folders):
        raise typer.Exit(ExitCode.BAD_USAGE)


def _shipped_entry(folder: Path) -> dict[str, Any] | None:
    """Our tests check the shipped scenarios, so the table skips the checks, which take a second."""
    if folder.parent.resolve() == locations.shipped_scenarios().resolve():
        with suppress(OSError, ValueError, KeyError, TypeError):
            data = tomllib.loads((folder / FILE_NAME).read_text(encoding="utf-8"))
            targets, variants = [str(data["versions"]["reported"])], [*data.get("variants", ["default"])]
            return {"id": folder.name, "title": str(data["title"]), "targets": targets, "variants": variants}
    return None


def _describe(folder: Path) -> dict[str, Any]:
    from harness.loading import load_scenario

    scenario = load_scenario(folder)
    return {
        "id": scenario.id,
        "title": scenario.document.title,
        "url": scenario.document.url,
        "targets": [str(target) for target in scenario.document.versions.targets],
        "variants": {name: variant.hardware.model_dump() for name, variant in scenario.variants.items()},
        "path": str(scenario.folder),
    }


def check(selectors: options.Selectors = None) -> None:
    """Check scenarios, and that their releases exist, without installing or running anything."""
    from harness.loading import load_scenario
    from harness.run.services import Services
    from harness.scenario.checks import find_doubts
    from harness.terminal import TerminalProgress, make_console, plain, print_error

    services = Services(TerminalProgress())
    code = ExitCode.AS_EXPECTED
    for folder in (folders := options.scenario_folders(selectors)):
        try:
            scenario = load_scenario(folder)
            _check_releases(scenario, services)
        except UsageError as error:
            print_error(str(error))
            code = ExitCode.BAD_USAGE
        else:
            for doubt in find_doubts(scenario):
                services.progress.warn(f"{scenario.id}: {doubt}")
            make_console().print(plain(f"{scenario.id}: ok"))
    refuse_namesakes(folders)
    raise typer.Exit(code)


def schema() -> None:
    """Print the JSON Schema of scenario.toml, for an editor to check against."""
    from harness.scenario.format import Document
    from harness.terminal import print_json

    print_json({**Document.model_json_schema(), "title": "Repro Matrix scenario"})


def docs(page: Annotated[str | None, typer.Argument(help="A page's name, such as emulator.")] = None) -> None:
    """Print a page of the manual, or list the pages."""
    pages = {file.stem: file.read_text(encoding="utf-8") for file in sorted(locations.manual().glob("*.md"))}
    if page is None:
        for name, text in pages.items():
            print(f"{name:20}{text.splitlines()[0].lstrip('# ')}")
    elif (name := Path(page.partition("#")[0]).stem) in pages:  # Also as a link spells it.
        print(pages[name], end="")
    else:
        raise UsageError(f"The manual has no page {page!r}. {suggest(name, pages)}")


def _check_releases(scenario: "Scenario", services: "Services") -> None:
    from harness.run.cell import Cell
    from harness.run.selection import check_releases

    try:
        for variant in scenario.variants:
            for target in (*scenario.document.versions.targets, *scenario.document.baselines):
                check_releases(Cell(scenario, variant, target), services)
    except SetupError as error:
        services.progress.warn(f"Releases were not checked. {error}")


# `repro lock`.


def lock(
    selectors: options.Selectors = None,
    at: options.At = None,
    variant: options.VariantName = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Resolve again, even where a lock exists.")
    ] = False,
) -> None:
    """Write the locks of scenarios' cells under images/locks, for runs to use."""
    from harness import api
    from harness.run.services import Services
    from harness.run.shipping import locks_to_ship
    from harness.terminal import TerminalProgress, make_console, plain, print_error

    scenarios = api.load_scenarios(*selectors or (), progress=TerminalProgress())
    names = {name for scenario in scenarios for name in scenario.variants}
    if variant is not None and variant not in names:
        raise UsageError(f"--variant: no scenario has a variant {variant!r}. {suggest(variant, names)}")
    services = Services(TerminalProgress())
    code = ExitCode.AS_EXPECTED
    for cell, request in locks_to_ship(scenarios, options.parse_targets(at, services), variant, services):
        try:
            path = services.locks.ship(request, refresh=refresh)
        except SetupError as error:
            print_error(f"{cell}: {error}")
            code = ExitCode.ERROR
        else:
            make_console().print(
                plain(f"{cell}: {path or 'no lock to keep: it is empty, or its day is not over'}")
            )
    raise typer.Exit(code)
