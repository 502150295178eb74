"""The search: from what has been seen to the point to run next, or to a conclusion. It does no I/O."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from harness.bisect.belief import Belief, Numbers
from harness.bisect.tally import Tally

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

    @property
    def bad_end_tries(self) -> int:
        rate = _RAREST_DECLARED if self.intermittent else _RAREST_UNDECLARED
        return math.ceil(math.log((1 - self.confidence) / 10) / math.log(1 - rate))


@dataclass(frozen=True)
class Step:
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


def decide(tally: Tally, rules: Rules) -> Step | Conclusion:
    if unsettled := _check_ends(tally, rules):
        return unsettled
    steady = _seems_steady(tally, rules)
    if steady and tally.untried.size:
        return Step(_middle(tally), "narrow")
    good, bad = tally.last_good, tally.first_bad
    if steady and (due := _confirmations_due(tally)):
        point = max(due, key=due.__getitem__)
        return (
            Step(point, "confirm") if tally.worth_running[point] else give_up(tally, rules, "unsteady-point")
        )
    belief = Belief.of(tally, may_be_steady=steady)
    if not tally.untried.size and (confidence := belief.within(good, bad)) >= rules.confidence:
        return Conclusion("found" if bad - good == 1 else "range", good, bad, confidence)
    if not tally.untried.size and not tally.worth_running[good]:
        return give_up(tally, rules, "unsteady-point")
    worth = belief.gains() * (_promise(tally) * np.where(tally.answered, _BUILT_BONUS, 1))[: bad + 1]
    return Step(int(np.argmax(np.where(tally.worth_running[: bad + 1], worth, -1))), "narrow")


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
        runs = halvings + (2 * CONFIRMATIONS if halvings else sum(_confirmations_due(tally).values()))
        return Outlook(tally.last_good, bad, belief.within(tally.last_good, bad), runs, None)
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
    points = dict.fromkeys(step.point for step in steps if isinstance(step, Step))
    return [other for other in points if other != point and not tally.answered[other]]


def _check_ends(tally: Tally, rules: Rules) -> Step | Conclusion | None:
    last = len(tally) - 1
    if not tally.answered[last] and not tally.skipped[last]:
        return Step(last, "end")
    if not tally.answered[0] and not tally.skipped[0]:
        return Step(0, "end")
    if tally.bad[0] or tally.skipped[0]:
        return Conclusion("inconclusive", 0, last, 0, "good-end")
    if tally.bad[last]:
        return None
    if tally.worth_running[last] and tally.good[last] < rules.bad_end_tries:
        return Step(last, "end")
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
