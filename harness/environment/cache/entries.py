"""One entry of the cache: whether it is built, and whether it is still whole."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.files import hold_if_free, remove_tree, write_whole

# What an entry of the cache held when it was built, and what of that has since been lost or changed.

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


# One entry of the cache. It counts as built only while its mark exists, which is written last.

KINDS = ("environments", "images", "kernels", "models", "sources", "wheels")


@dataclass(frozen=True)
class Entry:
    root: Path
    kind: str
    key: str

    @property
    def folder(self) -> Path:
        return self.root / self.kind / self.key

    @property
    def hold_file(self) -> Path:
        """Everyone who builds or uses the entry holds this file, shared."""
        return self.root / "holds" / f"{self.kind}.{self.key}"

    @property
    def _mark(self) -> Path:
        return self.folder / "complete.json"

    @property
    def is_complete(self) -> bool:
        return self._mark.is_file()

    @property
    def last_used(self) -> float:
        return self._mark.stat().st_mtime_ns if self.is_complete else 0

    @property
    def packages(self) -> list[str]:
        """The pins whose files it shares with the package cache."""
        return list(self._marked().get("packages", ()))

    @property
    def label(self) -> str:
        return str(self._marked().get("label") or self.key)

    @property
    def build_id(self) -> str | None:
        """Differs for each build. None if an older release built it, and so wrote no manifest."""
        return self._marked().get("build")

    @property
    def in_use(self) -> bool:
        with hold_if_free(self.hold_file) as unused:
            return not unused

    def _marked(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._mark.read_bytes()))
        except (OSError, ValueError):
            return {}

    def mark_complete(self, packages: Iterable[str], label: str = "") -> None:
        write_manifest(self.folder)
        marked = {"label": label, "packages": sorted(packages), "build": os.urandom(8).hex()}
        write_whole(self._mark, json.dumps(marked))

    def mark_used(self) -> None:
        with suppress(FileNotFoundError):  # Another cell has just found it damaged.
            os.utime(self._mark)

    def mark_damaged(self) -> None:
        """Whoever opens it next builds it again."""
        self._mark.unlink(missing_ok=True)

    def remove(self) -> None:
        self._mark.unlink(missing_ok=True)
        remove_tree(self.folder)

    def remove_if_unused(self, release: Callable[["Entry"], bool] = bool) -> bool:
        """`release` frees what the entry holds outside the cache's folder, and may refuse."""
        with hold_if_free(self.hold_file) as unused:
            if removable := unused and release(self):
                self.remove()
            return removable


def list_entries(root: Path) -> list[Entry]:
    """Every entry: what a killed build left comes first, then the least recently used."""
    found = (Entry(root, kind, folder.name) for kind in KINDS for folder in (root / kind).glob("*"))
    return sorted((entry for entry in found if entry.hold_file.exists()), key=lambda entry: entry.last_used)
