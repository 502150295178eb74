"""A copy of a Hub snapshot in which files are files.

A snapshot holds only links into its cache. Engines refuse a link that leaves the model's folder, unless it
leads into their own Hub cache, and a cell has another one.
"""

import os
import shutil
from pathlib import Path

# Larger files are weights, and stay links. Engines check those of a model's modules, in subfolders, too.
_LARGEST_COPY = 32_000_000
_LARGEST_COPY_OF_A_MODULE = 256_000_000


def is_snapshot(folder: Path) -> bool:
    return folder.is_dir() and folder.parent.name == "snapshots" and folder.parts[-3].startswith("models--")


def list_files(snapshot: Path) -> dict[str, tuple[str, int]]:
    """Each file's real path and size, by its name in the snapshot."""
    paths = sorted(Path(parent, name) for parent, _, names in os.walk(snapshot) for name in names)
    return {
        str(path.relative_to(snapshot)): (str(path.resolve()), path.stat().st_size)
        for path in paths
        if path.is_file()
    }


def copy_files(files: dict[str, tuple[str, int]], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, (real, size) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if size <= (_LARGEST_COPY_OF_A_MODULE if "/" in name else _LARGEST_COPY):
            shutil.copyfile(real, folder / name)
        else:
            (folder / name).symlink_to(real)
