"""How often a comparison is right, on seeded noise."""

import collections
import random

import pytest

from harness.judge.slowdown import judge_rounds
from harness.scenario.format import Slowdown


def slowdown(**keys):
    return Slowdown.model_validate({"measure": "a.seconds", "baseline": "engine==1", **keys})


def compare(draw, wanted):
    values, baseline_values = [], []
    while not (judgement := judge_rounds(wanted, values, baseline_values, emulated=False)):
        ours, theirs = draw(len(values))
        values.append(ours)
        baseline_values.append(theirs)
    return judgement


def verdicts(ratio, noise, *, stalls=0.0, drift=1.0, better="lower"):
    chance, wanted = random.Random(0), slowdown(better=better)

    def one(number):
        return chance.lognormvariate(0, noise) * (5 if chance.random() < stalls else 1) * drift**number

    judgements = (compare(lambda number: (ratio * one(number), one(number)), wanted) for _ in range(200))
    return collections.Counter(judgement.verdict for judgement in judgements)


def test_a_clear_change_and_no_change_are_told_apart():
    assert verdicts(1.3, 0.05) == {"reproduced": 200}
    assert verdicts(1.0, 0.03) == {"passed": 200}
    assert verdicts(0.5, 0.05) == {"passed": 200}


def test_higher_may_be_better():
    assert verdicts(0.7, 0.05, better="higher") == {"reproduced": 200}
    assert verdicts(1.3, 0.05, better="higher") == {"passed": 200}


@pytest.mark.parametrize(
    ("better", "value", "verdict"),
    [
        ("higher", 51, "passed"),
        ("higher", 49, "reproduced"),
        ("lower", 149, "passed"),
        ("lower", 151, "reproduced"),
    ],
)
def test_the_tolerance_is_a_share_of_the_baseline(better, value, verdict):
    wanted = slowdown(better=better, tolerance=0.5)
    assert judge_rounds(wanted, [value] * 5, [100] * 5, emulated=False).verdict == verdict


def test_a_fall_that_cannot_happen_is_no_tolerance():
    with pytest.raises(ValueError, match="below 1"):
        slowdown(better="higher", tolerance=1)


def test_a_machine_that_slows_down_is_no_slowdown():
    assert verdicts(1.0, 0.03, drift=1.2) == {"passed": 200}


@pytest.mark.parametrize("noise", [{"noise": 0.5}, {"noise": 0.03, "stalls": 0.2}])
def test_noise_gives_no_verdict_rather_than_a_wrong_one(noise):
    assert verdicts(1.0, **noise)["reproduced"] <= 2
    assert verdicts(1.3, **noise)["passed"] <= 2
    assert verdicts(1.0, **noise)["error"] > 100


def test_a_change_of_exactly_the_tolerance_is_rarely_decided():
    assert verdicts(1.1, 0.05)["error"] >= 190


def test_the_reason_gives_the_interval_and_disowns_emulated_speed():
    judgement = judge_rounds(slowdown(), [2, 2.2, 1.8, 2, 2], [1] * 5, emulated=True)
    assert "a.seconds is 2 times that of engine==1 (99% interval 1.72 to 2.31, 5 rounds)" in judgement.reason
    assert "says nothing about a device's speed" in judgement.reason
