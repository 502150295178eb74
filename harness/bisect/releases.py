"""The axis of one package's releases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from harness.bisect.axis import Change
from harness.bisect.companions import Companions
from harness.index import Index, Release
from harness.run import Cell
from harness.versions import Pin


@dataclass(frozen=True)
class ReleaseAxis:
    releases: Sequence[Release]
    ends: tuple[Cell, Cell]
    """The older and the newer. The cells between differ from the newer in their target alone."""
    companions: Companions
    left_out: Sequence[Release] = ()
    unit: str = "release"

    @classmethod
    def between(
        cls, older: Release, newer: Release, ends: tuple[Cell, Cell], companions: Companions, index: Index
    ) -> Self:
        """Yanked releases are left out. The list runs downwards if `newer` has the lower version."""
        low, high = sorted((older.version, newer.version))
        inner = [release for release in index.releases(older.name) if low < release.version < high]
        inner.sort(key=lambda release: release.version, reverse=newer.version == low)
        offered = [release for release in inner if not release.yanked]
        return cls([older, *offered, newer], ends, companions, [item for item in inner if item.yanked])

    @cached_property
    def points(self) -> list[str]:
        return [str(release) for release in self.releases]

    def cell(self, point: int) -> Cell:
        if point in (0, len(self.releases) - 1):
            return self.ends[point > 0]
        release = self.releases[point]
        return replace(self.ends[1], target=self.companions.around(Pin(release.name, release.version)))

    def may_have_run(self, point: int, targets: str) -> bool:
        return f"=={self.releases[point].version}" in targets

    def change(self, before: int, after: int) -> Change:
        release = self.releases[after]
        low, high = sorted((self.releases[before].version, release.version))
        yanked = [str(item.version) for item in self.left_out if low < item.version < high]
        return Change(
            f"{release.name} {release.version}" + f", released on {release.day}" * bool(release.day),
            remarks=(f"Yanked, and so not tried: {', '.join(yanked)}.",) * bool(yanked),
        )
