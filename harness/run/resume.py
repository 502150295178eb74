"""`--resume`: find a stored result that running a cell again would only repeat."""

import os
import re
from collections.abc import Iterable
from dataclasses import astuple, replace
from pathlib import Path

from harness.environment.lock import Lock
from harness.environment.models.origins import BY_ITS_NAME
from harness.environment.models.store import generators, is_generated, local_folder
from harness.environment.recipes import Recipes
from harness.files import digest_value
from harness.judge.verdicts import ABOUT_THE_ENGINE, is_surprise
from harness.results.model import Result, StoredResult
from harness.run.cell import Cell
from harness.scenario.snapshot import snapshot_files

# A digest of what decides a cell's steps besides its lock and the text of its scenario's files.


def inputs_digest(cell: Cell, lock: Lock, recipes: Recipes, snapshot: Path) -> str:
    """A model from the Hub counts by its name: its revision is not known before it is fetched."""
    models = cell.scenario.variants[cell.variant].all_models
    programs = (file for file in snapshot_files(snapshot) if os.access(file, os.X_OK))
    launches = recipes.launches(lock.versions, cell.device, tiny_models=cell.has_tiny_models)
    return digest_value(
        [
            recipes.variables(lock.versions, cell.device),
            {name: astuple(launch) for name, launch in launches.items()},
            {name: _model_state(source, cell.scenario.folder) for name, source in models.items()},
            [str(file.relative_to(snapshot)) for file in programs],
            *lock.withheld.describe(),
        ]
    )


def _model_state(source: str, scenario_folder: Path) -> object:
    if is_generated(source):
        return generators()
    if (folder := local_folder(source, scenario_folder)) is None:
        return None
    files = sorted(path for path in (folder, *folder.rglob("*")) if path.is_file())
    # Weights are too large to read.
    return [(str(file.relative_to(folder)), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


# Find a stored result that running a cell again would only repeat.

_SIGNS_OF_DAMAGE = re.compile(
    "marshal data|EOFError|ImportError|ModuleNotFoundError|SyntaxError|FileNotFoundError|SafetensorError"
)


def identity(result: Result) -> tuple[object, ...]:
    return (
        (result.scenario, result.scenario_digest, result.inputs_digest, result.variant, result.target),
        result.lock and result.lock.digest,
        (result.emulator, result.profile),
        (result.hardware, result.device_model, result.backend),
        *[result.changes] * bool(result.changes),
        *["confined"] * result.confined,
    )


def repeats(intended: Result, earlier: Result, base_image: str | None = None) -> bool:
    """Whether both are of the same scenario, environment and device, and on the base if one is asked for."""
    is_on_base = base_image is None or earlier.image is None or earlier.image.base == base_image
    return is_on_base and identity(intended) == identity(earlier) and not _may_blame_the_cache(earlier)


def _may_blame_the_cache(result: Result) -> bool:
    """Older releases took a damaged cache for a failure of the engine."""
    return not result.cache_checked and any(
        _SIGNS_OF_DAMAGE.search(f"{attempt.reason} {attempt.sighting and attempt.sighting.text}")
        for attempt in result.attempts
    )


class EarlierResults:
    def __init__(self, results: Iterable[StoredResult] = ()) -> None:
        """`results` come oldest first."""
        self._newest = {identity(stored.result): stored for stored in results}
        self._ran = {
            (result.scenario, result.variant, result.target)
            for result in (stored.result for stored in self._newest.values())
            if result.verdict in ABOUT_THE_ENGINE
        }

    def has_run(self, cell: Cell) -> bool:
        """A guess, made before the cell's lock is known, that `find` will find it."""
        return (cell.scenario.id, cell.variant, str(cell.target)) in self._ran

    def find(self, intended: Result, attempts: int, cell: Cell | None = None) -> StoredResult | None:
        """`intended` says all that is known before the cell runs. With no `attempts`, it will not run."""
        stored = self._newest.get(identity(intended))
        if stored is None or stored.result.verdict == "error" or _may_blame_the_cache(stored.result):
            return None
        if any(BY_ITS_NAME in note for note in stored.result.notes):  # The Hub may answer by now.
            return None
        finished = sum(attempt.verdict != "error" for attempt in stored.result.attempts)
        if finished < attempts:
            return None
        if cell and not repeats(intended, stored.result, cell.base_image):
            return None
        if attempts and stored.result.expected != intended.expected:  # One of the runs has --expect.
            surprise = is_surprise(stored.result.verdict, intended.expected)
            restated = stored.result.model_copy(update={"expected": intended.expected, "surprise": surprise})
            stored = replace(stored, result=restated)
        if cell and cell.confirms and stored.result.surprise and finished == 1:
            return None  # A surprise takes two.
        return stored if attempts or stored.result.verdict == intended.verdict else None
