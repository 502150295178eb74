"""A digest of what decides a cell's steps besides its lock and the text of its scenario's files."""

import functools
import os
from dataclasses import astuple
from pathlib import Path

from harness import locations
from harness.digests import digest_files, digest_value
from harness.environment import Lock, Recipes
from harness.models.store import is_generated, local_folder
from harness.run.cell import Cell
from harness.scenario.snapshot import snapshot_files


def inputs_digest(cell: Cell, lock: Lock, recipes: Recipes, snapshot: Path) -> str:
    """A model from the Hub counts by its name: its revision is not known before it is fetched."""
    models = cell.scenario.variants[cell.variant].all_models
    programs = (file for file in snapshot_files(snapshot) if os.access(file, os.X_OK))
    return digest_value(
        [
            recipes.variables(lock.versions, cell.device),
            {name: astuple(launch) for name, launch in recipes.launches(lock.versions, cell.device).items()},
            {name: _model_state(source, cell.scenario.folder) for name, source in models.items()},
            [str(file.relative_to(snapshot)) for file in programs],
            *lock.withheld.describe(),
        ]
    )


def _model_state(source: str, scenario_folder: Path) -> object:
    if is_generated(source):
        return _generators()
    if (folder := local_folder(source, scenario_folder)) is None:
        return None
    files = sorted(path for path in (folder, *folder.rglob("*")) if path.is_file())
    # Weights are too large to read.
    return [(str(file.relative_to(folder)), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@functools.cache
def _generators() -> str:
    folder = locations.PACKAGE / "models"
    return digest_files(folder, folder.glob("*.py"))
