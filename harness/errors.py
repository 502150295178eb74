"""The errors that a user can meet, and the exit codes. Every message names a next step."""

import difflib
import enum
import errno
from collections.abc import Iterable
from pathlib import Path


class ExitCode(enum.IntEnum):
    AS_EXPECTED = 0
    SURPRISE = 1
    BAD_USAGE = 2
    ERROR = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class ReproError(Exception):
    """A failure that is shown as its message alone, with no traceback."""

    exit_code = ExitCode.ERROR


class UsageError(ReproError):
    """The command line or a scenario is wrong."""

    exit_code = ExitCode.BAD_USAGE


class SetupError(ReproError):
    """Our side failed. Within a cell this is the verdict `error`, and says nothing about the engine."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Give the sentence that names the nearest valid value, or else lists the valid ones."""
    choices = sorted(valid)
    if nearest := difflib.get_close_matches(wrong, choices, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def explain_os_error(error: OSError) -> str:
    path = Path(error.filename).resolve() if str(error.filename) in (".", "..") else error.filename
    where = f" at {path}" if path else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full{where}. Free some space, or point REPRO_CACHE and --results at a larger disk."
        )
    return f"{error.strerror or error}{where}. Check the path and its permissions."
