"""How likely each point is to be the first with the bug, and how much a further run would tell.

A point without the bug never reproduces it: the symptom sees to that. One with the bug does so at a rate that
is unknown, and the same for all. With F runs that reproduced, and P that passed from a point on, the prior
1/rate gives that point the weight Beta(F, P + 1). A uniform prior expects high rates, and so trusts passes
too soon. Point 0 stands for a good end that has the bug too.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from harness.bisect.tally import Tally

Numbers = NDArray[np.float64]

# Before any run, a bug that always shows is as likely as all the rates from 2% up together.
_STEADY_WEIGHT = math.log(1 / 0.02)


@dataclass(frozen=True, eq=False)
class Belief:
    """Both arrays end at the first bad point."""

    chance: Numbers
    rate: Numbers
    """How often the bug shows, if this point is the first to have it."""

    @classmethod
    def of(cls, tally: Tally, *, may_be_steady: bool) -> Self:
        shown = int(tally.bad.sum())
        missed = np.cumsum(tally.good[::-1])[::-1][: tally.first_bad + 1]
        steps = np.arange(1, missed[0] + 1)
        log_beta = np.concatenate([[0], np.cumsum(np.log(steps / (shown + steps)))]) - math.log(shown)
        weight = np.exp(log_beta[missed] - log_beta[missed[-1]])
        if may_be_steady:
            weight += (missed == 0) * _STEADY_WEIGHT * shown  # In units of Beta(F, 1), which is 1/F.
        return cls(weight / weight.sum(), shown / (shown + missed + 1))

    @property
    def expected_rate(self) -> float:
        return float(self.chance @ self.rate)

    @property
    def bits_missing(self) -> float:
        chance = self.chance[self.chance > 0]
        return float(-chance @ np.log2(chance))

    def within(self, good: int, bad: int) -> float:
        """The chance that the bug begins after one point, and no later than the other."""
        return min(1.0, float(self.chance[good + 1 : bad + 1].sum()))

    def reach(self, confidence: float) -> int:
        """The last point before those that hold the first bad one, with this confidence."""
        return max(0, int(np.searchsorted(np.cumsum(self.chance), 1 - confidence, side="right")) - 1)

    def gains(self) -> Numbers:
        """For each point, the bits that one run there is expected to tell about where the bug begins."""
        shows = np.cumsum(self.chance * self.rate)
        return _entropy(shows) - np.cumsum(self.chance * _entropy(self.rate))


def _entropy(chance: Numbers) -> Numbers:
    chance = np.clip(chance, 1e-300, 1 - 1e-15)
    return -(chance * np.log(chance) + (1 - chance) * np.log1p(-chance)) / math.log(2)
