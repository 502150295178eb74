"""Tells the harness what was stood in for and what was lacking, one JSON object a line."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

_LOG_LAG = 0.2  # What was printed before a lack must reach the log before the log is measured.
_GENUINE = "_as_on_a_device"
_declared: set[str] = set()


class EmulatorLacks(RuntimeError):
    """The engine needed something that the emulator does not have."""


def stand_in(name: str) -> None:
    """Declare that `name` is not the real thing."""
    if name not in _declared:
        _declared.add(name)
        _append({"stand_in": name})


def note_lack(name: str) -> None:
    """Record a lack where no exception can be raised, as within a call from C."""
    time.sleep(_LOG_LAG)
    _append({"lacks": name, "time": time.monotonic(), "logs": _log_sizes()})


def lacks(name: str) -> NoReturn:
    """Fail for want of `name`. The line comes first, because engines swallow and rewrap exceptions."""
    note_lack(name)
    raise EmulatorLacks(f"the emulator lacks {name}")


def genuine(error: E) -> E:
    """Mark an error as one that a real device gives too. It stays the engine's."""
    vars(error)[_GENUINE] = True
    return error


def disown(error: BaseException) -> None:
    """Take that mark back, unless the device itself has failed."""
    if not str(error).startswith("CUDA error"):
        vars(error).pop(_GENUINE, None)


def blame_ourselves(name: str, error: Exception) -> None:
    """Turn `error` into a lack, unless it is one already or is genuine."""
    out_of_memory = type(error).__name__ == "OutOfMemoryError"  # Only a device's allocator raises this.
    if not (isinstance(error, EmulatorLacks) or _GENUINE in vars(error) or out_of_memory):
        lacks(f"{name} ({type(error).__name__}: {error})")


@contextmanager
def our_fault(name: str) -> Iterator[None]:
    """Turn any failure of the emulator's own code into a lack, so that it is not held against the engine."""
    try:
        yield
    except Exception as error:
        blame_ourselves(name, error)
        raise


def standing_in(name: str, function: Callable[..., T]) -> Callable[..., T]:
    """Wrap `function` as the stand-in for `name`: declared when first called, a lack when it fails."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        stand_in(name)
        with our_fault(f"{name} for these arguments"):
            return function(*args, **kwargs)

    return call


def _path() -> Path | None:
    path = os.environ.get("REPRO_EMULATOR_JOURNAL")
    return Path(path) if path else None


def _log_sizes() -> dict[str, int]:
    """How far each log had got, from which the judge tells whether the symptom came before or after."""
    path = _path()
    sizes = {}
    for log in path.parent.glob("*.log") if path else ():
        with suppress(FileNotFoundError):
            sizes[log.name] = log.stat().st_size
    return sizes


def _append(entry: dict[str, object]) -> None:
    path = _path()
    if path is None:
        return
    # One write to a file in append mode: lines of different processes cannot mix.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(descriptor, (json.dumps(entry) + "\n").encode())
    finally:
        os.close(descriptor)
