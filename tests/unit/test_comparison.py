"""How a server's tokens are held against a reference. tests/engines and the features run it on engines."""

import math
from types import SimpleNamespace

import numpy
import pytest

from harness.scenario.comparison import UNRELATED, compare_rows, follow, steps_of

WORDS = SimpleNamespace(decode=lambda numbers: ["a", " a", " b", "c"][numbers[0]])


def reference(chosen):
    """The token after the last one is the likeliest. The standard deviation is 1."""
    return numpy.roll([-1.0, -3.0, -1.0001, -3.0], chosen[-1] + 1 if chosen else 0)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("a", {"a": -1}), (" a", {" a": -1, "a": -3})], [0, 0]),
        ([("b", {"b": -1}), ("c", {"c": -1})], [0, 0]),  # A near tie, named without its space.
        ([("a", {"a": -2})], [math.sqrt(1 / 2)]),
        ([("c", {"c": -3})], [math.sqrt(4 / 2)]),  # Its log probability is right, but it is not the best.
        ([("a", {"a": math.nan})], [UNRELATED]),
        ([("?", {"?": -1}), ("a", {"a": -1})], [UNRELATED, UNRELATED]),
        ([], [UNRELATED]),
    ],
)
def test_each_tokens_difference(steps, expected):
    assert follow(steps, reference, WORDS) == pytest.approx(expected, abs=0.001)


def test_an_answer_that_ends_early_is_wrong_from_there_on():
    assert follow([("c", {})], reference, WORDS, wanted=3)[1:] == [UNRELATED, UNRELATED]


def test_completions_and_chats_give_the_same_steps():
    completion = {"tokens": ["a"], "top_logprobs": [{"a": -1, "b": -2}]}
    rivals = [{"token": "a", "logprob": -1}, {"token": "b", "logprob": -2}]
    chat = {"content": [{"token": "a", "top_logprobs": rivals}]}
    steps = [steps_of({"choices": [{"logprobs": given}]}) for given in (completion, chat, None)]
    assert steps == [[("a", {"a": -1, "b": -2})]] * 2 + [[]]


@pytest.mark.parametrize(
    ("own", "expected"),
    [([[1], [3]], 0), ([[2], [2]], 1), ([[3], [1]], 2), ([[1], [None]], UNRELATED), ([[1]], UNRELATED)],
)
def test_rows_differ_in_units_of_the_spread_between_inputs(own, expected):
    assert compare_rows(own, numpy.array([[1.0], [3.0]])) == {"difference": expected}
