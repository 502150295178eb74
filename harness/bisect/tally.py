"""What the runs so far have shown at each point. Point 0 is the good end, and the last is the bad end."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Outcome = Literal["good", "bad", "skip"]
Counts = NDArray[np.int64]
Mask = NDArray[np.bool_]

_SKIPS_FORGIVEN = 3  # At a point that has also given an answer.


@dataclass(frozen=True, eq=False)
class Tally:
    good: Counts
    bad: Counts
    skip: Counts

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(*(np.zeros(size, np.int64) for _ in range(3)))

    def adding(self, point: int, outcome: Outcome) -> Self:
        counts = getattr(self, outcome).copy()
        counts[point] += 1
        return replace(self, **{outcome: counts})

    def __len__(self) -> int:
        return len(self.good)

    @cached_property
    def answered(self) -> Mask:
        return self.good + self.bad > 0

    @cached_property
    def skipped(self) -> Mask:
        return (self.skip > 0) & ~self.answered

    @cached_property
    def worth_running(self) -> Mask:
        return ~self.skipped & (self.skip <= _SKIPS_FORGIVEN + self.good + self.bad)

    @cached_property
    def first_bad(self) -> int:
        return int(np.flatnonzero(self.bad)[0])

    @cached_property
    def last_good(self) -> int:
        """Of those before the first bad one."""
        return int(np.flatnonzero(self.good[: self.first_bad])[-1])

    @cached_property
    def untried(self) -> Counts:
        """The points between those two that have not been run."""
        start = self.last_good + 1
        return start + np.flatnonzero(~self.skipped[start : self.first_bad])

    @property
    def disagrees_with_itself(self) -> bool:
        return bool(np.any((self.good > 0) & (self.bad > 0)))

    @property
    def boundaries(self) -> list[tuple[int, int]]:
        """Each two points that differ, with no answer between them."""
        pairs = itertools.pairwise(map(int, np.flatnonzero(self.answered)))
        return [(one, other) for one, other in pairs if bool(self.bad[one]) != bool(self.bad[other])]
