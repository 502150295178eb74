"""Read results from any number of folders. They merge by being copied, so any layout will do."""

import io
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from harness.results.model import FILE_NAME, FORMAT, LOCK_NAME, Result, StoredResult

_YEARS = range(2000, 3000)
_NOTHING_RAN = ("skipped", "not-applicable")


@dataclass(frozen=True)
class Reading:
    results: list[StoredResult]
    """Oldest first."""
    left_out: list[str]
    """Each result that cannot be read, and why."""


def read_results(roots: Iterable[Path]) -> Reading:
    results = {}
    left_out: list[str] = []
    for folder in (folder for root in roots for folder in _result_folders(str(root), left_out)):
        try:
            result = read_result(folder)
        except ValueError as error:
            left_out.append(f"{folder}: {error}")
        else:  # The same result may have been copied into two of the folders.
            results[result.started, result.scenario, result.variant, result.target, result.machine.host] = (
                StoredResult(result, folder)
            )
    return Reading([results[key] for key in sorted(results)], list(dict.fromkeys(left_out)))


def read_result(folder: Path) -> Result:
    """Read one result, or raise ValueError."""
    try:
        with io.FileIO(f"{folder}/{FILE_NAME}") as file:
            text = file.read()
    except OSError as error:
        raise ValueError(f"{FILE_NAME} cannot be read ({error.strerror})") from error
    try:
        result = Result.model_validate_json(text)
    except ValidationError as error:
        _check_format(_format_of(text))
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise ValueError(f"{FILE_NAME} is damaged ({where}{': ' * bool(where)}{problem['msg']})") from error
    _check_format(result.format)
    if impossible := _impossible_key(result):
        raise ValueError(f"{FILE_NAME} is damaged ({impossible}: no run can have written this value)")
    return result


def _format_of(text: bytes) -> object:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data.get("format") if isinstance(data, dict) else None


def _check_format(found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise ValueError(f"it has format {found}, which needs a newer release of repro")


def _impossible_key(result: Result) -> str | None:
    if result.started.year not in _YEARS:
        return "started"
    if not math.isfinite(result.seconds):
        return "seconds"
    return "attempts" if any(attempt.verdict in _NOTHING_RAN for attempt in result.attempts) else None


def _result_folders(folder: str, left_out: list[str]) -> Iterator[Path]:
    if os.access(f"{folder}/{FILE_NAME}", os.F_OK):
        yield Path(folder)
        return
    try:
        with os.scandir(folder) as items:
            is_folder = {item.name: item.is_dir(follow_symlinks=False) for item in items}
    except FileNotFoundError:
        return
    except OSError as error:
        left_out.append(f"{folder}: it cannot be read ({error.strerror})")
        return
    if is_folder.get("scenario") and ("attempts" in is_folder or LOCK_NAME in is_folder):
        yield Path(folder)  # A result that has lost its result.json, which reading it will say.
        return
    for name in sorted(name for name in is_folder if is_folder[name] and not name.startswith(".")):
        yield from _result_folders(f"{folder}/{name}", left_out)
