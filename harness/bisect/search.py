"""The search, which does no I/O: from the verdicts so far to the point to run next."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

# What the runs so far have shown at each point. Point 0 is the good end, and the last is the bad end.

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


# How likely each point is to be the first with the bug, and how much a further run would tell. A point
# without the bug never reproduces it: the symptom sees to that. One with the bug does so at a rate that is
# unknown, and the same for all. With F runs that reproduced, and P that passed from a point on, the prior
# 1/rate gives that point the weight Beta(F, P + 1). A uniform prior expects high rates, and so trusts passes
# too soon. Point 0 stands for a good end that has the bug too.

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


# The search: from what has been seen to the point to run next, or to a conclusion. It does no I/O.

CONFIRMATIONS = 3
_STRETCH = 5  # This many skips in a row begin a broken stretch. It takes in further ones, up to an answer.
_BUILT_BONUS = 1.05  # A point that has run needs no build, and will not be skipped.
# A bad end that passes is tried until a bug that shows this often would hardly have hidden.
_RAREST_UNDECLARED = 0.3
_RAREST_DECLARED = 0.1

Status = Literal["found", "range", "inconclusive"]
Obstacle = Literal["good-end", "bad-end", "unsteady-point", "out-of-runs"]


@dataclass(frozen=True)
class Rules:
    confidence: float = 0.95
    intermittent: bool = False
    """Whether that is known beforehand."""
    confirms: Literal["always", "if-unsure", "never"] = "always"
    """When the boundary of a bug that seems steady is run again. The confidence counts on most bugs being
    steady, so with one that shows in most runs, it is reached too soon."""

    def is_content_with(self, confidence: float) -> bool:
        """Whether such a boundary needs no confirming."""
        return self.confirms == "never" or (self.confirms == "if-unsure" and confidence >= self.confidence)

    @property
    def bad_end_tries(self) -> int:
        rate = _RAREST_DECLARED if self.intermittent else _RAREST_UNDECLARED
        return math.ceil(math.log((1 - self.confidence) / 10) / math.log(1 - rate))


@dataclass(frozen=True)
class NextRun:
    point: int
    purpose: Literal["end", "narrow", "confirm"]


@dataclass(frozen=True)
class Conclusion:
    """The first point with the bug comes after `good`, and no later than `bad`."""

    status: Status
    good: int
    bad: int
    confidence: float
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class Outlook:
    """Where a search stands whose ends are as claimed."""

    good: int
    bad: int
    confidence: float
    runs_left: int
    rate: float | None
    """None while the bug has shown every time."""


def decide(tally: Tally, rules: Rules) -> NextRun | Conclusion:
    if unsettled := _check_ends(tally, rules):
        return unsettled
    steady = _seems_steady(tally, rules)
    if steady and tally.untried.size:
        return NextRun(_middle(tally), "narrow")
    good, bad = tally.last_good, tally.first_bad
    belief = Belief.of(tally, may_be_steady=steady)
    confidence = belief.within(good, bad)
    answer = Conclusion("found" if bad - good == 1 else "range", good, bad, confidence)
    if steady and rules.is_content_with(confidence):
        return answer
    if steady and (due := _confirmations_due(tally)):
        point = max(due, key=due.__getitem__)
        return (
            NextRun(point, "confirm")
            if tally.worth_running[point]
            else give_up(tally, rules, "unsteady-point")
        )
    if not tally.untried.size and confidence >= rules.confidence:
        return answer
    if not tally.untried.size and not tally.worth_running[good]:
        return give_up(tally, rules, "unsteady-point")
    worth = belief.gains() * (_promise(tally) * np.where(tally.answered, _BUILT_BONUS, 1))[: bad + 1]
    return NextRun(int(np.argmax(np.where(tally.worth_running[: bad + 1], worth, -1))), "narrow")


def give_up(tally: Tally, rules: Rules, obstacle: Obstacle) -> Conclusion:
    if view := outlook(tally, rules):
        return Conclusion("inconclusive", view.good, view.bad, view.confidence, obstacle)
    return Conclusion("inconclusive", 0, len(tally) - 1, 0, obstacle)


def outlook(tally: Tally, rules: Rules) -> Outlook | None:
    if _check_ends(tally, rules):
        return None
    steady, bad = _seems_steady(tally, rules), tally.first_bad
    belief = Belief.of(tally, may_be_steady=steady)
    if steady:
        halvings = int(tally.untried.size).bit_length()
        confidence = belief.within(tally.last_good, bad)
        due = 2 * CONFIRMATIONS if halvings else sum(_confirmations_due(tally).values())
        runs = halvings + (due if rules.confirms == "always" else not rules.is_content_with(confidence))
        return Outlook(tally.last_good, bad, confidence, runs, None)
    good, rate = belief.reach(rules.confidence), belief.expected_rate
    # A run tells about half a bit each time that the bug shows, and the last good point has to be cleared.
    runs = math.ceil((2 * belief.bits_missing + 1) / rate)
    return Outlook(good, bad, belief.within(good, bad), runs, rate)


def likely_next(tally: Tally, rules: Rules, point: int) -> list[int]:
    """The points not yet run that may follow a run of `point`, the likelier first."""
    futures = [tally.adding(point, "good"), tally.adding(point, "bad")]
    if point == len(tally) - 1:
        futures.reverse()
    steps = (decide(future, rules) for future in futures)
    points = dict.fromkeys(step.point for step in steps if isinstance(step, NextRun))
    return [other for other in points if other != point and not tally.answered[other]]


def _check_ends(tally: Tally, rules: Rules) -> NextRun | Conclusion | None:
    last = len(tally) - 1
    if not tally.answered[last] and not tally.skipped[last]:
        return NextRun(last, "end")
    if not tally.answered[0] and not tally.skipped[0]:
        return NextRun(0, "end")
    if tally.bad[0] or tally.skipped[0]:
        return Conclusion("inconclusive", 0, last, 0, "good-end")
    if tally.bad[last]:
        return None
    if tally.worth_running[last] and tally.good[last] < rules.bad_end_tries:
        return NextRun(last, "end")
    return Conclusion("inconclusive", 0, last, 0, "bad-end")


def _seems_steady(tally: Tally, rules: Rules) -> bool:
    return not rules.intermittent and not tally.disagrees_with_itself


def _confirmations_due(tally: Tally) -> dict[int, int]:
    seen = {tally.first_bad: tally.bad[tally.first_bad], tally.last_good: tally.good[tally.last_good]}
    return {point: int(1 + CONFIRMATIONS - count) for point, count in seen.items() if count <= CONFIRMATIONS}


def _middle(tally: Tally) -> int:
    """Skipped points do not count, so that each answer halves what is left."""
    untried = tally.untried
    place = np.arange(untried.size)
    return int(untried[np.argmax((1 + np.minimum(place, place[::-1])) * _promise(tally)[untried])])


def _promise(tally: Tally) -> Numbers:
    """How likely each point is to give an answer. It leads out of a broken stretch in growing steps."""
    promise = np.ones(len(tally))
    skipped = np.flatnonzero(tally.skipped)
    if skipped.size < _STRETCH:
        return promise
    starts = skipped[: 1 - _STRETCH][skipped[_STRETCH - 1 :] - skipped[: 1 - _STRETCH] == _STRETCH - 1]
    points, answers_before = np.arange(len(tally)), np.cumsum(tally.answered)
    for section in set(answers_before[starts]):
        first, last = skipped[answers_before[skipped] == section][[0, -1]]
        distance = np.maximum(first - points, points - last).clip(0.001)
        nearby = (answers_before == section) & ~tally.answered
        promise[nearby] = (distance / (distance + 4 * (last - first)))[nearby]
    return promise
