"""One entry of the cache. It counts as built only while its mark exists, which is written last."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cache import manifest
from harness.files import hold_if_free, remove_tree, write_whole

KINDS = ("environments", "images", "models", "sources", "wheels")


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
        manifest.write_manifest(self.folder)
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
