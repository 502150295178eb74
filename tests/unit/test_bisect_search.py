"""The pure search, on made-up histories. Point 0 is the good end."""

import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.bisect.search import Belief, Conclusion, NextRun, Rules, Tally, decide, likely_next, outlook

OUTCOMES = {"g": "good", "b": "bad", "s": "skip"}


def tally_of(*points):
    """One text for each point, with a letter for each run there."""
    tally = Tally.empty(len(points))
    for point, letters in enumerate(points):
        for letter in letters:
            tally = tally.adding(point, OUTCOMES[letter])
    return tally


def search(size, run, rules=None):
    tally, steps = Tally.empty(size), []
    while isinstance(step := decide(tally, rules or Rules()), NextRun):
        steps.append(step)
        tally = tally.adding(step.point, run(step.point))
        assert len(steps) < 1000
    return step, steps


def history(culprit, skipped=(), rate=1.0, seed=0):
    chance = random.Random(seed).random
    return lambda point: (
        "skip" if point in skipped else "bad" if point >= culprit and chance() < rate else "good"
    )


@settings(max_examples=60)
@given(st.integers(2, 300), st.data())
def test_a_steady_bug_is_found_in_the_fewest_runs_and_confirmed_as_far_as_is_asked(size, data):
    culprit = data.draw(st.integers(1, size - 1))
    end, steps = search(size, history(culprit))
    assert (end.status, end.good, end.bad) == ("found", culprit - 1, culprit)
    assert sum(step.purpose != "confirm" for step in steps) <= math.ceil(math.log2(size)) + 2
    hasty, fewest = search(size, history(culprit), Rules(confirms="never"))
    assert (hasty.status, hasty.bad, fewest) == ("found", culprit, steps[: len(fewest)])
    assert sorted(step.point for step in steps[len(fewest) :]) == [culprit - 1] * 3 + [culprit] * 3
    reached = min(hasty.confidence, 0.99)
    assert search(size, history(culprit), Rules(reached, confirms="if-unsure"))[1] == fewest
    assert search(size, history(culprit), Rules(0.995, confirms="if-unsure"))[0].confidence >= 0.995


@settings(max_examples=60)
@given(st.lists(st.booleans(), max_size=30), st.data())
def test_a_range_holds_the_culprit_and_spans_skipped_points_only(is_skipped, data):
    size, skipped = len(is_skipped) + 2, {point for point, skip in enumerate(is_skipped, 1) if skip}
    culprit = data.draw(st.integers(1, size - 1))
    end, steps = search(size, history(culprit, skipped))
    assert end.good < culprit <= end.bad
    assert set(range(end.good + 1, end.bad)) <= skipped and not {end.good, end.bad} & skipped
    assert end.status == ("found" if end.bad - end.good == 1 else "range")
    assert all([step.point for step in steps].count(point) <= 1 for point in skipped)


@pytest.mark.parametrize("culprit", [100, 900])
@pytest.mark.parametrize("rate", [1, 0.5])
def test_a_long_broken_stretch_is_left_in_a_few_steps(culprit, rate):
    broken = range(200, 800)
    end, steps = search(1000, history(culprit, broken, rate))
    assert (end.status, end.bad) == ("found", culprit)
    assert sum(step.point in broken for step in steps) < 30


def test_an_undeclared_intermittent_bug_is_nearly_always_found():
    culprits = [1 + seed * 7 % 59 for seed in range(60)]
    ends = [search(60, history(culprit, rate=0.3, seed=seed))[0] for seed, culprit in enumerate(culprits)]
    assert sum(end.status == "found" and end.bad == c for end, c in zip(ends, culprits, strict=True)) >= 55
    assert all(end.confidence >= 0.95 for end in ends if end.status == "found")


def test_a_point_that_disagrees_with_itself_reopens_what_passed():
    assert decide(tally_of("g", "", "g", "gggg", "bbbb"), Rules()).status == "found"
    doubted = tally_of("g", "", "g", "gggg", "bbggggggg")
    assert isinstance(decide(doubted, Rules()), NextRun)
    assert outlook(doubted, Rules()).good < 3


def test_more_confidence_takes_more_runs():
    (usual, few), (strict, many) = (search(9, history(4), Rules(level)) for level in (0.95, 0.999999))
    assert usual.confidence < 0.999999 <= strict.confidence < 1
    assert len(many) > len(few)


@pytest.mark.parametrize(
    ("points", "obstacle"),
    [
        (("b", "", "b"), "good-end"),
        (("s", "", "b"), "good-end"),
        (("ggggb", "b", "bg"), "good-end"),
        (("g", "", "s"), "bad-end"),
        (("g", "", "g" * 15), "bad-end"),
        (("g", "gsssss", "bbbb"), "unsteady-point"),
    ],
)
def test_what_is_not_as_claimed_gives_no_culprit(points, obstacle):
    end = decide(tally_of(*points), Rules())
    assert isinstance(end, Conclusion) and (end.status, end.obstacle) == ("inconclusive", obstacle)


def test_a_good_end_that_has_the_bug_too_is_found_out():
    ends = [search(20, history(0, rate=0.4, seed=seed))[0] for seed in range(40)]
    assert sum(end.obstacle == "good-end" for end in ends) >= 34


def test_the_chances_are_those_of_the_prior_one_over_the_rate():
    rates = [(step + 0.5) / 10_000 for step in range(10_000)]
    weights = [sum(rate**2 * (1 - rate) ** passes / rate for rate in rates) for passes in (4, 3, 1, 1)]
    belief = Belief.of(tally_of("g", "gg", "", "bg", "b"), may_be_steady=False)
    assert list(belief.chance) == pytest.approx([weight / sum(weights) for weight in weights], rel=1e-4)


def test_both_points_that_may_come_next_are_known_beforehand():
    assert likely_next(tally_of("g", *[""] * 7, "b"), Rules(), 4) == [6, 2]


def test_every_boundary_among_the_answers_is_seen():
    assert tally_of("g", "b", "s", "g", "", "gb").boundaries == [(0, 1), (1, 3), (3, 5)]
