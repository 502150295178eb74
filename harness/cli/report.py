"""`repro report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.terminal import TerminalProgress, make_console, plain
from harness.errors import UsageError
from harness.progress import Progress
from harness.report import build_site
from harness.results import read_results


def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RESULTS_DIR]...", help="Folders of results. Default: reports."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the site here. Default: site in the first folder."),
    ] = None,
) -> None:
    """Build the HTML matrix from stored results."""
    for folder in folders or ():
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `repro run` has stored results in.")
    folders = folders or [options.DEFAULT_RESULTS]
    page = write_site(folders, out or folders[0] / "site", TerminalProgress())
    make_console().print(plain(f"Matrix: {page}"))


def write_site(folders: Sequence[Path], out: Path, progress: Progress) -> Path:
    reading = read_results(folders)
    for problem in reading.left_out:
        progress.warn(f"Left out {problem}")
    return build_site(reading, out.absolute())
