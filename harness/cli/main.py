"""Run a command, and turn however it ends into a message and an exit code.

Python, typer and rich all exit with 1 when they fail. From us, 1 is a verdict, so none of theirs gets out.
"""

import atexit
import gc
import io
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any

from harness.errors import ExitCode, ReproError, explain_os_error

_GIT_STOPS = 128
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    # Most of a short command is imports. Searching what they make for cycles, also at exit, finds nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    outlets = guard_streams()
    # A CI runner cancels with SIGTERM. It gets the same clean-up as Ctrl-C.
    # SIGINT is named too, because a shell's background job starts out ignoring it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    code = _run_command()
    if (lost := first_failure(outlets)) and code not in (ExitCode.INTERRUPTED, ExitCode.BAD_USAGE):
        if isinstance(lost, BrokenPipeError):
            code = ExitCode.PIPE_CLOSED
        else:
            code = _fail(f"The output cannot be written: {lost.strerror}. Send it elsewhere.")
    # To `git bisect run`, our codes for bad usage and for a fault would both say that the commit is bad.
    if "--git-bisect" in sys.argv and code in (ExitCode.BAD_USAGE, ExitCode.ERROR):
        code = _GIT_STOPS
    sys.exit(code)


def _run_command() -> int:
    try:
        return _invoke()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except ReproError as error:
        return _fail(str(error), error.exit_code)
    except OSError as error:
        return _fail(explain_os_error(error))
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # They may hold what has used up the memory.
        return _fail(f"This is a fault in repro itself. Please report it.\n{traceback.format_exc()}")


def _invoke() -> int:
    import typer

    from harness.cli.commands import app

    try:
        app(prog_name="repro")
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.__context__, typer.Exit) or ending.code in (0, 2, 130):
            return int(ending.code or 0)
        raise
    return ExitCode.AS_EXPECTED


def _fail(message: str, code: int = ExitCode.ERROR) -> int:
    try:
        from harness.terminal import print_error
    except Exception:  # The install is broken, or memory has run out.
        print(f"error: {message}", file=sys.stderr)
    else:
        print_error(message)
    return code


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(name)
    from harness.cli.commands import app

    return app


# Standard output and error that never raise, so that a run goes on and stores its results with no reader.


class Outlet(io.FileIO):
    """After its first failure it discards what it is given."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        while self.failure is None:
            try:
                if (written := super().write(data)) is not None:
                    return written
                select.select([], [self], [])  # Whoever shares the pipe has made it non-blocking.
            except OSError as error:
                self.failure = error
        return len(data)


def guard_streams() -> list[Outlet]:
    outlets = []
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if (old := getattr(sys, name)) is None:  # Closed, as by `>&-`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        elif old is not getattr(sys, f"__{name}__"):  # Whoever calls us has a stream of their own there.
            continue
        outlets.append(outlet := Outlet(descriptor, "w", closefd=False))
        stream = io.TextIOWrapper(
            io.BufferedWriter(outlet),
            encoding=old.encoding if old else "utf-8",
            errors="backslashreplace",
            line_buffering=True,
        )
        setattr(sys, name, stream)
    return outlets


def first_failure(outlets: list[Outlet]) -> OSError | None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    return next((outlet.failure for outlet in outlets if outlet.failure), None)
