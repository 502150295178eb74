"""What the report takes from the records of `repro night`. harness/night/record.py has their format."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

SUFFIX = ".night.json"
UNVERIFIED_HEADING = "Old releases that differ from their scenario"

CellName = tuple[str, str, str]
"""The scenario, the variant and the target."""


class _Cell(BaseModel):
    model_config = ConfigDict(defer_build=True)

    scenario: str
    variant: str
    target: str


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)

    unverified: list[_Cell] = []


def record_files(roots: Iterable[Path]) -> Iterator[Path]:
    for root in roots:
        for parent, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in ("cells", "site")]
            yield from filter(Path.is_file, (Path(parent, name) for name in files if name.endswith(SUFFIX)))


def read_unverified(roots: Iterable[Path]) -> set[CellName]:
    """The cells of old releases that a night ran only to fill the matrix, and found not as expected."""
    found: set[CellName] = set()
    for path in record_files(roots):
        with suppress(OSError, ValidationError):  # Its cells then count as any other surprise does.
            cells = _Record.model_validate_json(path.read_bytes()).unverified
            found.update((cell.scenario, cell.variant, cell.target) for cell in cells)
    return found
