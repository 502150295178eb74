"""Arguments that several commands share.

Modules of `cli` import the rest of the harness within their functions, so that `repro --help` is quick.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.run.services import Services
    from harness.scenario.versions import Target

DEFAULT_RESULTS = Path("reports")


def complete_scenario(incomplete: str) -> list[str]:
    from harness.scenario.catalog import known_folders

    return [name for name in known_folders() if name.startswith(incomplete)]


Selectors = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID|PATH]...",
        help="Scenarios, by id, leading number or folder. Default: all.",
        autocompletion=complete_scenario,
    ),
]
At = Annotated[
    list[str] | None,
    typer.Option(
        "--at",
        metavar="TARGET",
        help="Use this target, such as 'vllm==0.8.1' or 'latest', or each release in a range. Repeatable.",
    ),
]
VariantName = Annotated[str | None, typer.Option("--variant", metavar="NAME", help="Use this variant only.")]
AsOf = Annotated[
    str | None, typer.Option("--as-of", metavar="DAY", help="Resolve dependencies as of this day.")
]
Backend = Annotated[
    Literal["venv", "docker"] | None,
    typer.Option(help="Default: docker for real devices where an engine answers, and venv otherwise."),
]
BaseImage = Annotated[
    str | None,
    typer.Option("--base-image", metavar="IMAGE", help="Build on this image, which has the right Python."),
]
Image = Annotated[
    Literal["built", "official"] | None,
    typer.Option(help="Run in an image built from the lock, or in the engine's own for the release."),
]
RealHardware = Annotated[
    Literal["cuda", "ascend"] | None,
    typer.Option("--hardware", help="Take real devices of this kind only; never emulate."),
]
Attempts = Annotated[
    int | None, typer.Option("--attempts", min=1, metavar="N", help="Run each cell this often.")
]
Expectation = Literal["passed", "reproduced", "other-failure"]
Vars = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME=VALUE", help="Try this value for one of `vars`. May be repeated."),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="NAME=VALUE", help="Try this variable in every step. May be repeated."),
]
PatchFile = Annotated[
    list[Path] | None,
    typer.Option("--patch", metavar="FILE", help="Lay this over the commit or release. May be repeated."),
]
Confine = Annotated[
    bool, typer.Option("--confine", help="Keep the steps from your files, as for a stranger's scenario.")
]
Assume = Annotated[
    str | None,
    typer.Option(
        "--assume",
        metavar="PROFILE:COUNT",
        help="With --plan: plan for a new runner such as h100:8 or 910b:8.",
    ),
]
Results = Annotated[Path, typer.Option("--results", metavar="DIR", help="Store results here.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


def scenario_folders(selectors: Sequence[str] | None) -> list[Path]:
    """Find them, and warn of what looks like a scenario and is not taken for one."""
    from harness.scenario.catalog import find_folders, passed_over
    from harness.terminal import print_warning

    folders = find_folders(selectors or ())
    for warning in passed_over(selectors or (), folders):
        print_warning(warning)
    return folders


def parse_targets(texts: Sequence[str] | None, services: "Services") -> list["Target"]:
    from harness.run.selection import expand_target

    return [target for text in texts or () for target in expand_target(text, services.index)]


def check_assume(assume: str | None, *, plan: bool) -> None:
    if assume is not None and not plan:
        raise UsageError(
            "--assume describes a runner that is not here, so nothing can run on it. Add --plan."
        )


def parse_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard: {text!r} is not a part of a whole. Write it as I/N, with I from 1 to N.")
    return int(match[1]), int(match[2])
