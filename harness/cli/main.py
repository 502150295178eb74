"""Gather the commands, and turn errors into a message and an exit code."""

import atexit
import gc
import io
import signal
import sys
import traceback
from typing import Annotated, NoReturn

import typer

import harness
from harness.cli import bisect, catalog, diff, intake, lock, machine, one_cell, report, run
from harness.errors import ExitCode, ReproError, explain_os_error

_GIT_STOPS = 128
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("run")(run.run)
app.command("report")(report.report)
app.command("bisect")(bisect.bisect)
app.command("diff")(diff.diff)
app.command("import")(intake.import_report)
app.command("list")(catalog.list_scenarios)
app.command("check")(catalog.check)
app.command("schema")(catalog.schema)
app.command("lock")(lock.lock)
app.command("doctor")(machine.doctor)
app.command("gc")(machine.gc)
app.command("shell")(one_cell.shell)
app.command("export")(one_cell.export)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"repro {harness.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Rerun bug reports of vLLM, SGLang and vllm-ascend on pinned releases."""


def main() -> None:
    # Most of a short command is imports. Searching what they make for cycles, also at exit, finds nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A CI runner cancels with SIGTERM. It gets the same clean-up as Ctrl-C, for which typer exits with 130.
    # SIGINT is named too, because a shell's background job starts out ignoring it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        _run_command()
    except SystemExit as ending:
        # To `git bisect run`, our codes for bad usage and for a fault would both say that the commit is bad.
        if "--git-bisect" in sys.argv and ending.code in (ExitCode.BAD_USAGE, ExitCode.ERROR):
            sys.exit(_GIT_STOPS)
        raise


def _run_command() -> None:
    try:
        app(prog_name="repro")
    except ReproError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(explain_os_error(error), ExitCode.ERROR)
    except Exception:  # Python's own exit code, 1, would say that a cell was a surprise.
        _fail(f"This is a fault in repro itself. Please report it.\n{traceback.format_exc()}", ExitCode.ERROR)


def _fail(message: str, code: ExitCode) -> NoReturn:
    from harness.cli.terminal import print_error

    print_error(message)
    sys.exit(code)
