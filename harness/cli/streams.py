"""Standard output and error that never raise, so that a run goes on and stores its results with no reader."""

import io
import os
import select
import sys
from contextlib import suppress
from typing import Any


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
