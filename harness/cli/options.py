"""Arguments that several commands share."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import UsageError
from harness.scenario import Scenario, find_folders, load_scenario
from harness.scenario.fields import parse_day
from harness.versions import Target

DEFAULT_RESULTS = Path("reports")

Selectors = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ID|PATH]...", help="Scenarios, by id, leading number or folder. Default: all."),
]
At = Annotated[
    list[str] | None,
    typer.Option("--at", metavar="TARGET", help="Use this target, such as 'vllm==0.8.1'. May be repeated."),
]
VariantName = Annotated[str | None, typer.Option("--variant", metavar="NAME", help="Use this variant only.")]
AsOf = Annotated[
    str | None, typer.Option("--as-of", metavar="DAY", help="Resolve dependencies as of this day.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


def load_scenarios(selectors: Sequence[str] | None) -> list[Scenario]:
    return [load_scenario(folder) for folder in find_folders(selectors or ())]


def parse_targets(texts: Sequence[str] | None) -> list[Target]:
    try:
        targets = [Target.parse(text) for text in texts or ()]
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None
    if Target() in targets:
        raise UsageError("--at: the target is empty. Write it as name==version.")
    return targets


def parse_as_of(text: str | None) -> datetime.date | None:
    try:
        return None if text is None else parse_day(text)
    except ValueError as error:
        raise UsageError(f"--as-of: {error}.") from None
