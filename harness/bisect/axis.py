"""What the search needs of the line that it runs along."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.run import Cell


@dataclass(frozen=True)
class Change:
    """What a point brought, as far as a maintainer can be told."""

    name: str
    subject: str | None = None
    author: str | None = None
    pull_request: int | None = None
    remarks: tuple[str, ...] = ()
    unsearched: tuple[str, ...] = ()
    """What came with it, but lies off the axis."""


class Axis(Protocol):
    @property
    def unit(self) -> str:
        """What one point is called."""

    @property
    def points(self) -> Sequence[str]:
        """Oldest first, from one end to the other."""

    def cell(self, point: int) -> Cell:
        """Raises ReproError if the point cannot be tried."""

    def may_have_run(self, point: int, targets: str) -> bool:
        """A guess that costs nothing. `targets` are those of the stored results, as one text."""

    def change(self, before: int, after: int) -> Change: ...
