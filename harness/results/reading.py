"""Read results from any number of folders. They merge by being copied, so any layout will do."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from harness.results.model import FILE_NAME, FORMAT, Result, StoredResult


@dataclass(frozen=True)
class Reading:
    results: list[StoredResult]
    """Oldest first."""
    left_out: list[str]
    """Each result that cannot be read, and why."""


def read_results(roots: Iterable[Path]) -> Reading:
    results, left_out = {}, []
    for folder in (folder for root in roots for folder in _result_folders(root)):
        try:
            result = read_result(folder)
        except ValueError as error:
            left_out.append(f"{folder}: {error}")
        else:  # The same result may have been copied into two of the folders.
            results[result.started, result.scenario, result.variant, result.target, result.machine.host] = (
                StoredResult(result, folder)
            )
    return Reading([results[key] for key in sorted(results)], left_out)


def read_result(folder: Path) -> Result:
    """Read one result, or raise ValueError."""
    try:
        data = json.loads((folder / FILE_NAME).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{FILE_NAME} is damaged ({error})") from error
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise ValueError(f"it has format {data['format']}, which needs a newer release of repro")
    try:
        return Result.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(
            f"{FILE_NAME} is damaged ({'.'.join(map(str, problem['loc']))}: {problem['msg']})"
        ) from error


def _result_folders(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = (
            [] if FILE_NAME in files else sorted(name for name in folders if not name.startswith("."))
        )
        if FILE_NAME in files:
            yield Path(parent)
