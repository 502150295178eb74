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

_LOG_LAG = 0.2  # What was printed before a lack must reach the log before the log is measured.
_declared: set[str] = set()


class EmulatorLacks(RuntimeError):
    """The engine needed something that the emulator does not have."""


def stand_in(name: str) -> None:
    """Declare that `name` is not the real thing."""
    if name not in _declared:
        _declared.add(name)
        _append({"stand_in": name})


def lacks(name: str) -> NoReturn:
    """Fail for want of `name`. The line comes first, because engines swallow and rewrap exceptions."""
    time.sleep(_LOG_LAG)
    _append({"lacks": name, "time": time.monotonic(), "logs": _log_sizes()})
    raise EmulatorLacks(f"the emulator lacks {name}")


@contextmanager
def our_fault(name: str) -> Iterator[None]:
    """Turn any failure of the emulator's own code into a lack, so that it is not held against the engine."""
    try:
        yield
    except EmulatorLacks:
        raise
    except Exception as error:
        lacks(f"{name} ({type(error).__name__}: {error})")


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
