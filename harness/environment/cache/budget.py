"""Keep the cache within its budget and its disk."""

import json
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.environment.cache.entries import Entry, list_entries
from harness.environment.index.uv import Uv
from harness.errors import SetupError
from harness.files import disk_usage, write_whole
from harness.locations import gigabytes_from
from harness.progress import Progress, format_bytes

# Tell how much the cache's folder holds, without walking a million files for each question.

_SLOW_WALK = 3.0
_TRUSTED_FOR = 1800.0


def bytes_in(root: Path) -> int:
    """After a slow walk, the disk's change in free space counts as the cache's own for a while.

    Other writers blur that, which at worst evicts too much or passes the budget. Free space is checked apart.
    """
    note, free = root / "usage.json", shutil.disk_usage(root).free
    with suppress(OSError, ValueError, TypeError):
        when, size, free_then = json.loads(note.read_bytes())
        if 0 <= time.time() - when < _TRUSTED_FOR:
            return max(0, int(size + free_then - free))
    started = time.monotonic()
    size = disk_usage(root)
    with suppress(OSError):
        if time.monotonic() - started > _SLOW_WALK:
            write_whole(note, json.dumps([time.time(), size, shutil.disk_usage(root).free]))
    return size


# Keep track of what uv's package cache holds. An environment's space is free only once that goes too.


class PackageCache:
    """Use it under the cache's build lock only."""

    def __init__(self, uv: Uv) -> None:
        self._uv = uv
        self._ledger = uv.packages.with_name("packages.json")

    def downloaded(self) -> set[str]:
        return {pin for pin, whole in self._read().items() if whole}

    def record(self, pins: Iterable[str], *, whole: bool) -> None:
        known = self._read()
        self._write(known | {pin: whole or known.get(pin, False) for pin in pins})

    def drop_all_but(self, needed: Collection[str]) -> bool:
        """Remove the packages that are not needed, and say whether there were any."""
        names = {_name(pin) for pin in self._read() if pin not in needed}
        self.drop(names)
        return bool(names)

    def drop(self, names: Collection[str]) -> None:
        if names:
            # uv removes every version of a name. Environments keep their own links to the files.
            self._uv.run(
                ["cache", "clean", *sorted(names)], doing="clean the package cache", cwd=self._ledger.parent
            )
            self._write({pin: whole for pin, whole in self._read().items() if _name(pin) not in names})

    def drop_all(self) -> None:
        """Also remove what the ledger does not know: index pages, and the tools that built an sdist."""
        self._uv.run(["cache", "clean"], doing="clean the package cache", cwd=self._ledger.parent)
        self._write({})

    def _read(self) -> dict[str, bool]:
        try:
            return dict(json.loads(self._ledger.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _write(self, known: dict[str, bool]) -> None:
        write_whole(self._ledger, json.dumps(known))


def _name(pin: str) -> str:
    return pin.partition("==")[0]


# Keep the cache within its budget and its disk, by evicting what was used least recently.

_DEFAULT_BUDGET = 40e9
UNPACKED_PER_DOWNLOADED = 2.3  # Engine environments come to between 1.9 and 2.3 times their wheels.
_SPARE_BYTES = 1e9  # For logs and results; less on a small disk.
_SPARE_SHARE = 0.05


def budget_from_environment() -> float:
    return gigabytes_from("REPRO_CACHE_GB", default=_DEFAULT_BUDGET)


class Images(Protocol):
    """The container images behind the entries of that kind."""

    def size(self, key: str) -> int: ...

    def remove(self, key: str) -> bool: ...


@dataclass(frozen=True)
class Budget:
    """Use it under the cache's build lock only. `wanted` maps pins about to be installed to their sizes."""

    root: Path
    limit: float
    packages: PackageCache
    progress: Progress
    images: Callable[[], Images] | None = None
    """Called only if the cache has an image."""

    def make_room(self, wanted: Mapping[str, int]) -> None:
        """Evict until the install should fit, and raise SetupError if it certainly cannot."""
        while not self._fits(self._to_download(wanted) * UNPACKED_PER_DOWNLOADED) and self.evict_one(wanted):
            pass
        free = shutil.disk_usage(self.root).free
        if free < (download := self._to_download(wanted)):
            needed = format_bytes(download * UNPACKED_PER_DOWNLOADED)
            raise SetupError(
                f"Not enough disk space: the environment needs about {needed}, "
                f"and {self.root} has {format_bytes(free)} free. Free some space, or move REPRO_CACHE."
            )

    def make_room_for(self, size: float, while_building: float) -> None:
        """Evict until something that is not made of packages should fit."""
        while not self._fits(size, while_building) and self.evict_one({}):
            pass

    def has_room_for(self, wanted: Mapping[str, int]) -> bool:
        """Whether the install would fit beside what is in use, were all else evicted."""
        needed = self._to_download(wanted) * UNPACKED_PER_DOWNLOADED
        in_use = sum(self.size_of(entry) for entry in list_entries(self.root) if entry.in_use)
        evictable = max(0, bytes_in(self.root) - in_use)
        return (
            in_use + needed <= self.limit
            and shutil.disk_usage(self.root).free + evictable >= needed + self._spare()
        )

    def size_of(self, entry: Entry) -> int:
        return disk_usage(entry.folder) + self._image_size(entry)

    def usage(self) -> int:
        return disk_usage(self.root) + sum(map(self._image_size, list_entries(self.root)))

    def evict_one(self, wanted: Mapping[str, int]) -> bool:
        """Free something that is not in use, and say whether there was anything."""
        entries = list_entries(self.root)
        if self.packages.drop_all_but({*wanted, *(pin for entry in entries for pin in entry.packages)}):
            return True
        for entry in entries:
            label = entry.label
            if entry.remove_if_unused(self._release):
                self.progress.note(f"Evicted {label} from the cache's {entry.kind}")
                others = (pin for other in entries if other != entry for pin in other.packages)
                self.packages.drop_all_but({*wanted, *others})
                return True
        return False

    def _to_download(self, wanted: Mapping[str, int]) -> int:
        present = self.packages.downloaded()
        return sum(size for pin, size in wanted.items() if pin not in present)

    def _fits(self, needed: float, at_peak: float = 0) -> bool:
        has_space = shutil.disk_usage(self.root).free >= max(needed, at_peak) + self._spare()
        images = sum(map(self._image_size, list_entries(self.root)))
        return has_space and bytes_in(self.root) + images + needed <= self.limit

    def _spare(self) -> float:
        return min(_SPARE_BYTES, shutil.disk_usage(self.root).total * _SPARE_SHARE)

    def _image_size(self, entry: Entry) -> int:
        return self.images().size(entry.key) if self.images and entry.kind == "images" else 0

    def _release(self, entry: Entry) -> bool:
        return self.images().remove(entry.key) if self.images and entry.kind == "images" else True
