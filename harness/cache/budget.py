"""Keep the cache within its budget and its disk, by evicting what was used least recently."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.cache.entries import Entry, list_entries
from harness.cache.meter import bytes_in
from harness.cache.packages import PackageCache
from harness.errors import SetupError
from harness.files import disk_usage
from harness.progress import Progress, format_bytes
from harness.settings import gigabytes_from

_DEFAULT_BUDGET = 40e9
_UNPACKED_PER_DOWNLOADED = 2.3  # Engine environments come to between 1.9 and 2.3 times their wheels.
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
        while not self._fits(self._to_download(wanted) * _UNPACKED_PER_DOWNLOADED) and self.evict_one(wanted):
            pass
        free = shutil.disk_usage(self.root).free
        if free < (download := self._to_download(wanted)):
            needed = format_bytes(download * _UNPACKED_PER_DOWNLOADED)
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
        needed = self._to_download(wanted) * _UNPACKED_PER_DOWNLOADED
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
