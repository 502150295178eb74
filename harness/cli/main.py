"""Run a command, and turn however it ends into a message and an exit code.

Python, typer and rich all exit with 1 when they fail. From us, 1 is a verdict, so none of theirs gets out.
"""

import atexit
import gc
import signal
import sys
import traceback

from harness.cli.streams import first_failure, guard_streams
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
        from harness.cli.terminal import print_error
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
