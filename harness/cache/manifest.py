"""What an entry of the cache held when it was built, and what of that has since been lost or changed."""

import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from harness.files import write_whole

FILE_NAME = "manifest.json"
_SUMMED_BYTES = 262_144  # The whole of nearly any source file, and the head of a library or of weights.


def write_manifest(folder: Path) -> None:
    files = {}
    for name in _names(f"{folder}/", ""):
        found = os.lstat(path := f"{folder}/{name}")
        files[name] = [found.st_size, found.st_mtime_ns, _checksum(path)]
    write_whole(folder / FILE_NAME, json.dumps(files))


def damaged_files(folder: Path) -> list[str]:
    """Only a file whose time has changed is read, so that a copied cache is still sound."""
    try:
        files = dict(json.loads((folder / FILE_NAME).read_bytes()))
    except FileNotFoundError:  # An older release has built it.
        return []
    except (OSError, ValueError, TypeError):
        return [FILE_NAME]
    return [name for name, facts in files.items() if not _is_same(f"{folder}/{name}", *facts)]


def _is_same(path: str, size: int, time: int, checksum: int) -> bool:
    try:
        found = os.lstat(path)
        return found.st_size == size and (found.st_mtime_ns == time or _checksum(path) == checksum)
    except OSError:
        return False


def _checksum(path: str) -> int:
    if os.path.islink(path):  # noqa: PTH114 - A Path for each of 50,000 files is slow.
        return 0
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        return zlib.crc32(stream.read(_SUMMED_BYTES))


def _names(root: str, inner: str) -> Iterator[str]:
    """All but what changes in use: bytecode, and the entry's own marks."""
    with os.scandir(root + inner) as items:
        for item in items:
            name = inner + item.name
            if item.name == "__pycache__" or name in ("bytecode", "complete.json", FILE_NAME):
                continue
            if item.is_dir(follow_symlinks=False):
                yield from _names(root, f"{name}/")
            elif item.is_symlink() or item.is_file():
                yield name
