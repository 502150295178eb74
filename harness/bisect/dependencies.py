"""The axis between two days' locks: each point moves one more package to its newer release."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from harness.bisect.axis import Change
from harness.environment import Lock
from harness.run import Cell
from harness.versions import Pin, Target


@dataclass(frozen=True)
class Move:
    """None is a package that is not installed."""

    name: str
    old: Version | None
    new: Version | None

    def __str__(self) -> str:
        if self.old and self.new:
            return f"{self.name} {self.old} to {self.new}"
        return f"{self.name} {self.new} added" if self.new else f"{self.name} {self.old} removed"


def moves_between(older: Lock, newer: Lock) -> list[Move]:
    names = sorted({*older.versions, *newer.versions})
    moves = (Move(name, older.versions.get(name), newer.versions.get(name)) for name in names)
    return [move for move in moves if move.old != move.new]


@dataclass(frozen=True)
class DependencyAxis:
    moves: Sequence[Move]
    """Of packages that both locks have. The others come and go with those that ask for them."""
    ends: tuple[Cell, Cell]
    unit: str = "package"

    @cached_property
    def points(self) -> list[str]:
        return ["no package moved", *(f"{move.name}=={move.new}" for move in self.moves)]

    def cell(self, point: int) -> Cell:
        if point in (0, len(self.moves)):
            return self.ends[point > 0]
        return replace(self.ends[1], target=self.pinned(point))

    def pinned(self, point: int) -> Target:
        """Moved packages are pinned too. Left free, one would stay back unseen until another let it move."""
        pins = (
            Pin(move.name, move.new if place < point else move.old) for place, move in enumerate(self.moves)
        )
        return self.ends[1].target.with_pins(*pins)

    def may_have_run(self, point: int, targets: str) -> bool:
        return self.points[point] in targets

    def change(self, before: int, after: int) -> Change:
        return Change(", ".join(map(str, self.moves[before:after])))

    def reversed_within(self, before: int, after: int) -> "DependencyAxis":
        """A package that needs another's newer release can move only after it."""
        moves = [*self.moves[:before], *reversed(self.moves[before:after]), *self.moves[after:]]
        return replace(self, moves=moves)
