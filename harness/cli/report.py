"""`repro report` and `repro diff`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli import options


def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RESULTS_DIR]...", help="Folders of results. Default: reports."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write here. Default: site in the first folder for html, standard output for the others.",
        ),
    ] = None,
    form: Annotated[
        Literal["html", "markdown", "json", "junit"], typer.Option("--format", help="What to write.")
    ] = "html",
    site_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where the site is published, for the other formats to link to."),
    ] = None,
) -> None:
    """Build the matrix from stored results, as a static site or as one document."""
    from harness import api
    from harness.report.formats import FORMATS
    from harness.report.site import read_with_warnings, site_address
    from harness.terminal import TerminalProgress, make_console, plain

    progress = TerminalProgress()
    if form == "html" or out:
        written = api.write_report(*folders or (), out=out, format=form, site_url=site_url, progress=progress)
        make_console().print(plain(f"Matrix: {written}"))
    else:
        roots, site = api.result_folders(folders or ()), site_address(site_url)
        text = FORMATS[form].write(read_with_warnings(roots, progress), site)
        sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier folder of results.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later folder of results.")],
    form: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="What to write.")
    ] = "text",
    as_json: options.AsJson = False,
) -> None:
    """List regressions, fixes, new failures and cells that stopped running.

    Exits with 1 on a regression, a new failure or an unexpected fix; else with 3 if a cell stopped, or a
    runner skipped all its cells.
    """
    from harness.api import result_folders
    from harness.report.diff import compare
    from harness.report.diff_formats import FORMATS
    from harness.report.night_records import read_unverified, record_files
    from harness.results.reading import read_results
    from harness.results.searches import read_searches
    from harness.terminal import TerminalProgress

    result_folders([old, new])
    before, after = read_results([old.absolute()]), read_results([new.absolute()])
    searches, unread = read_searches([old, new])
    progress = TerminalProgress()
    for problem in (*before.left_out, *after.left_out, *unread):
        progress.warn(f"Left out {problem}")
    if not before.results:
        progress.warn(f"{old} has no results, so every cell counts as new.")
    is_a_night, unverified = any(record_files([new])), read_unverified([new])
    comparison = compare(before.own, after.own, searches=searches, partial=is_a_night, unverified=unverified)
    sys.stdout.buffer.write(FORMATS["json" if as_json else form](comparison).encode())
    raise typer.Exit(comparison.exit_code)
