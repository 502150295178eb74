"""Keep the cache within its budget and its disk, by evicting what was used least recently."""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.cache.entries import list_entries
from harness.cache.packages import PackageCache
from harness.errors import SetupError, UsageError
from harness.files import disk_usage
from harness.progress import Progress, format_bytes

_DEFAULT_BUDGET_GB = 40
_UNPACKED_PER_DOWNLOADED = 2.3  # Engine environments come to between 1.9 and 2.3 times their wheels.
_SPARE_BYTES = 1e9  # For logs and results; less on a small disk.
_SPARE_SHARE = 0.05


def budget_from_environment() -> float:
    text = os.environ.get("REPRO_CACHE_GB") or str(_DEFAULT_BUDGET_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise UsageError(f"REPRO_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 40.")


@dataclass(frozen=True)
class Budget:
    """Use it under the cache's build lock only. `wanted` maps pins about to be installed to their sizes."""

    root: Path
    limit: float
    packages: PackageCache
    progress: Progress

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

    def evict_one(self, wanted: Mapping[str, int]) -> bool:
        """Free something that is not in use, and say whether there was anything."""
        entries = list_entries(self.root)
        if self.packages.drop_all_but({*wanted, *(pin for entry in entries for pin in entry.packages)}):
            return True
        for entry in entries:
            if entry.remove_if_unused():
                self.progress.note(f"Evicted {entry.kind}/{entry.key} from the cache, to make room")
                others = (pin for other in entries if other != entry for pin in other.packages)
                self.packages.drop_all_but({*wanted, *others})
                return True
        return False

    def _to_download(self, wanted: Mapping[str, int]) -> int:
        present = self.packages.downloaded()
        return sum(size for pin, size in wanted.items() if pin not in present)

    def _fits(self, needed: float) -> bool:
        disk = shutil.disk_usage(self.root)
        spare = min(_SPARE_BYTES, disk.total * _SPARE_SHARE)
        return disk.free >= needed + spare and disk_usage(self.root) + needed <= self.limit
