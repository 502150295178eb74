"""`repro nights`, and the job summary that it shares with `repro action`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import ExitCode, UsageError

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Keep nights of results, and compare them."
)
Nights = Annotated[Path, typer.Argument(metavar="NIGHTS", help="The folder that keeps the nights.")]


@app.command()
def add(
    tonight: Annotated[Path, typer.Argument(metavar="RESULTS", help="Tonight's results. They are moved.")],
    nights: Nights,
) -> None:
    """File tonight's results among the earlier nights, and drop all but the last 14.

    A result that no later night has replaced is kept.
    """
    from harness.night.archive import keep_standing
    from harness.report.history import KEPT, add_night, list_nights

    if nights.resolve().is_relative_to(tonight.resolve()):
        raise UsageError(f"{nights} lies within {tonight}, which is to be moved. Name another folder.")
    keep_standing(nights, dropped=list_nights(nights)[: 1 - KEPT])
    add_night(tonight, nights)


@app.command()
def changes(
    nights: Nights,
    site_url: Annotated[str | None, typer.Option(metavar="URL", help="Where the site is published.")] = None,
) -> None:
    """Sum up what changed since the night before, and the last night's matrix. Exits as `diff` does."""
    raise typer.Exit(tell_changes(nights, site_url))


def tell_changes(nights: Path, site_url: str | None = None) -> ExitCode:
    from harness.night.archive import sum_up
    from harness.report import diff_formats
    from harness.report.diff import compare
    from harness.report.history import list_nights
    from harness.results.reading import read_results
    from harness.results.searches import read_searches

    if not (kept := list_nights(nights)):
        raise UsageError(f"{nights} holds no night. Run `repro nights add` first.")
    if (summary := sum_up(kept)) is None:  # Plain runs, which have every cell each night.
        searches, _ = read_searches(kept[-2:])
        comparison = compare(read_results(kept[-2:-1]).own, read_results(kept[-1:]).own, searches=searches)
        summary = diff_formats.FORMATS["markdown"](comparison), comparison.exit_code
    tell(summary[0])
    tell_matrix(kept[-1], site_url)
    return summary[1]


def tell_matrix(results: Path, site_url: str | None = None) -> None:
    from harness.report.formats import as_markdown
    from harness.report.site import read_with_warnings, site_address
    from harness.terminal import TerminalProgress

    tell(as_markdown(read_with_warnings([results], TerminalProgress()), site_address(site_url or None)))


def tell(markdown: str) -> None:
    print(markdown, flush=True)
    add_to_job_summary(markdown)


def add_to_job_summary(markdown: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as stream:
            stream.write(markdown + "\n")
