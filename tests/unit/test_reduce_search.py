"""The search of `repro reduce`, on tests that run nothing."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.reduce.search import Group, Search

PARTS = range(15)
SETS = st.frozensets(st.sampled_from(PARTS))


def search(holds, groups=None):
    asked = []

    def test(removed):
        asked.append(removed)
        return holds(removed)

    removed = Search(groups or [Group(PARTS)], test).run()
    assert len(asked) == len(set(asked))
    return removed, len(asked)


def test_two_of_15_are_found_in_at_most_13_tests():
    for pair in itertools.combinations(PARTS, 2):
        removed, tests = search(frozenset(pair).isdisjoint)
        assert set(PARTS) - removed == set(pair)
        assert tests <= 13


@settings(max_examples=100)
@given(needed=SETS, cut=st.integers(0, 15), method=st.sampled_from(["together", "singly"]))
def test_just_what_is_needed_is_kept(needed, cut, method):
    removed, tests = search(needed.isdisjoint, [Group(PARTS[:cut], method), Group(PARTS[cut:])])
    assert set(PARTS) - removed == needed
    assert tests <= 4 * len(PARTS)


@settings(max_examples=100)
@given(seed=st.integers(), odds=st.integers(2, 5))
def test_whatever_the_test_says_the_result_held_and_no_single_part_can_go(seed, odds):
    def holds(removed):
        return not removed or hash((seed, *sorted(removed))) % odds == 0

    removed, _ = search(holds)
    assert holds(removed)
    assert not any(holds(removed | {part}) for part in set(PARTS) - removed)


@pytest.mark.parametrize("first", range(1, 14))
def test_two_neighbours_that_need_each_other_go_together(first):
    removed, _ = search(lambda gone: 0 not in gone and (first in gone) == (first + 1 in gone))
    assert set(PARTS) - removed == {0}


@given(lowest=st.integers(0, 15))
def test_a_ladder_goes_down_further_once_a_flag_is_gone(lowest):
    def holds(removed):
        return max(removed - {"flag"}, default=-1) < (lowest if "flag" in removed else lowest // 2)

    removed, _ = search(holds, [Group(PARTS, "ladder"), Group(["flag"])])
    assert removed == {"flag", *range(lowest)}
