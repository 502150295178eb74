"""Copy a scenario's folder, so that a cell neither changes it nor sees it change."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.digests import digest_files
from harness.scenario.format import FILE_NAME, Scenario

_CLUTTER = frozenset({"__pycache__", ".git", ".venv", ".nox"})


def take_snapshot(scenario: Scenario, copy: Path, left_out: Collection[Path]) -> None:
    """Copy the files, and link to local models. `left_out` are folders of ours that may lie within."""
    models = {
        (scenario.folder / model).resolve()
        for variant in scenario.variants.values()
        for model in variant.all_models.values()
    }
    for path in _walk(scenario.folder, closed=models, left_out=left_out):
        destination = copy / path.relative_to(scenario.folder)
        if path.resolve() in models and path != scenario.folder:
            destination.symlink_to(path.resolve())
        elif path.is_dir():
            destination.mkdir(parents=True)
        elif path.is_file():
            shutil.copyfile(path, destination)
            destination.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
    (copy / FILE_NAME).write_text(scenario.text, encoding="utf-8")


def snapshot_files(copy: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(copy) for name in names)


def snapshot_digest(copy: Path) -> str:
    return digest_files(copy, snapshot_files(copy))


def _walk(folder: Path, closed: Collection[Path], left_out: Collection[Path]) -> Iterator[Path]:
    """Links are followed, so that no step can write through one; but not back up the tree."""
    yield folder
    for path in sorted(folder.iterdir()):
        real = path.resolve()
        if path.name in _CLUTTER or real in left_out or folder.resolve().is_relative_to(real):
            continue
        if path.is_dir() and real not in closed:
            yield from _walk(path, closed, [*left_out, folder.resolve()])
        else:
            yield path
