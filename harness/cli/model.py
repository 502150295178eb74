"""`repro model`: write a tiny model out."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import UsageError


def model(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="Such as tiny:qwen3_moe or tiny:qwen3+awq.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    devices: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Let its heads divide by this.")
    ] = 1,
    says: Annotated[str | None, typer.Option(metavar="TEXT", help="Have it write this text.")] = None,
) -> None:
    """Write a tiny model to a folder, in the layout that such models are published in."""
    from harness.environment.models.spelling import PREFIX
    from harness.environment.models.store import check_model
    from harness.run.services import Services
    from harness.scenario.says import parse_says
    from harness.terminal import TerminalProgress, make_console, plain

    source = PREFIX + spec.removeprefix(PREFIX)
    try:
        check_model(source, Path.cwd())
    except ValueError as error:
        raise UsageError(f"{spec}: {error}") from None
    try:
        pieces = () if says is None else parse_says(says)
    except ValueError as error:
        raise UsageError(f"--says {error}.") from None
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists and is not an empty folder. Pass another --out.")
    services = Services(TerminalProgress())
    with services.models.open(source, Path.cwd(), pieces, devices=devices) as made:
        for note in made.notes:
            services.progress.warn(note)
        shutil.copytree(made.path, out, dirs_exist_ok=True)
    make_console().print(plain(f"Wrote {source} to {out}"))
