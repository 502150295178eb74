"""`repro report` and `repro diff`."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import options
from harness.errors import UsageError
from harness.progress import Progress

if TYPE_CHECKING:
    from harness.report.matrix import Matrix

# `repro report`. The report itself is imported only when it is needed, so that `repro --help` is fast.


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
    from harness.report.folder import ForeignFileError
    from harness.terminal import TerminalProgress, make_console, plain

    for folder in folders or ():
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `repro run` has stored results in.")
    if out and out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is a file. Name a folder.")
    folders, progress = folders or [options.DEFAULT_RESULTS], TerminalProgress()
    site = _site_address(site_url)
    try:
        if form == "html":
            written: Path | None = write_site(folders, out or folders[0] / "site", progress)
        else:
            written = _write_document(_read(folders, progress), form, site, out)
    except ForeignFileError as error:
        raise UsageError(f"{error.strerror}: {error.filename}. Move it, or pass another --out.") from None
    if written:
        make_console().print(plain(f"Matrix: {written}"))


def write_site(folders: Sequence[Path], out: Path, progress: Progress) -> Path:
    """Bring the site up to date, and give its first page."""
    from harness.files import hold
    from harness.report.site import write_pages

    out.mkdir(parents=True, exist_ok=True)
    # Results are read under the lock too, so that of two runs the last to write has seen both.
    with (
        hold(out, on_wait=lambda: progress.note("Waiting for another run to write the matrix")),
        _no_collecting(),
    ):
        return write_pages(_read(folders, progress), out.absolute(), progress)


def _read(folders: Sequence[Path], progress: Progress) -> "Matrix":
    from harness.report.matrix import read_matrix

    matrix = read_matrix(folders)
    for problem in matrix.left_out:
        progress.warn(f"Left out {problem}")
    return matrix


def _site_address(url: str | None) -> str | None:
    from harness.report.text import web_address

    if url is not None and not web_address(url):
        raise UsageError(
            f"--site-url: {url!r} is not a web address. Write it as in https://example.org/matrix."
        )
    return url and url.removesuffix("index.html").rstrip("/") + "/"


def _write_document(matrix: "Matrix", form: str, site: str | None, out: Path | None) -> Path | None:
    from harness.files import hold
    from harness.report.folder import SiteFolder
    from harness.report.formats import FORMATS

    name, text = FORMATS[form].file_name, FORMATS[form].write(matrix, site)
    if out is None:
        sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.
        return None
    out.mkdir(parents=True, exist_ok=True)
    with hold(out):
        folder = SiteFolder(out)
        folder.claim(name)
        folder.write(name, text)
    return out.absolute() / name


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Results hold no cycles, and searching thousands of them for some takes longer than reading them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


# `repro diff`.


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier folder of results.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later folder of results.")],
    form: Annotated[
        Literal["text", "markdown", "json"], typer.Option("--format", help="What to write.")
    ] = "text",
    as_json: options.AsJson = False,
) -> None:
    """List regressions, fixes, new failures and cells that stopped running.

    Exits with 1 on a regression, a new failure or an unexpected fix; else with 3 if a cell stopped.
    """
    from harness.report.diff import compare
    from harness.report.diff_formats import FORMATS
    from harness.results.reading import read_results
    from harness.terminal import TerminalProgress

    for folder in (old, new):
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `repro run` has stored results in.")
    before, after = read_results([old.absolute()]), read_results([new.absolute()])
    progress = TerminalProgress()
    for problem in (*before.left_out, *after.left_out):
        progress.warn(f"Left out {problem}")
    if not before.results:
        progress.warn(f"{old} has no results, so every cell counts as new.")
    comparison = compare(before.results, after.results)
    sys.stdout.buffer.write(FORMATS["json" if as_json else form](comparison).encode())
    raise typer.Exit(comparison.exit_code)
