"""What a row says in words, and above all what it does not say."""

import datetime

import pytest

from harness.report.matrix import read_matrix
from tests.support.made_results import FIRST_NIGHT, SCENARIO, MadeResults

P, R, F = "passed", "reproduced", "other-failure"


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path)


def observed(made):
    return read_matrix([made.root]).tables[0].rows[0].observed


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        ({"0.4.0.post1": P, "0.4.1": R, "0.4.2": P}, "broke in 0.4.1, fixed in 0.4.2"),
        ({"0.4.10": R, "0.4.9": P}, "broke in 0.4.10"),
        ({"0.4.4.post3": R, "0.4.4.post4": P}, "reproduced on 0.4.4.post3; fixed in 0.4.4.post4"),
        ({"0.9.0rc1": P, "0.9.0rc2": R}, "broke in 0.9.0rc2"),
        ({"0.4.1": R}, "reproduced on 0.4.1"),
        ({"0.4.0": P, "0.4.5": P}, "passed on 0.4.0 and 0.4.5"),
        ({"0.1": P, "0.3": P, "0.5": P, "0.7": P}, "passed on 4 targets between 0.1 and 0.7"),
        # Releases that were not run may lie between.
        ({"0.4.0": P, "0.4.2": R}, "broke between 0.4.0 and 0.4.2"),
        ({"0.4.3": P, "0.5.0": R}, "broke between 0.4.3 and 0.5.0"),
        ({"0.9.0rc2": P, "0.9.1": R}, "broke between 0.9.0rc2 and 0.9.1"),
        ({"0.4.4": P, "0.4.4.post2": R}, "broke between 0.4.4 and 0.4.4.post2"),
        # Only `passed` and `reproduced` say where the bug is.
        ({"0.4.0": P, "0.4.1": F, "0.4.2": R}, "broke between 0.4.0 and 0.4.2; other-failure on 0.4.1"),
        ({"0.4.0": P, "0.4.0.post1": "error", "0.4.1": R}, "broke between 0.4.0 and 0.4.1"),
        ({"0.4.0": R, "0.4.1": F}, "reproduced on 0.4.0; other-failure on 0.4.1"),
        ({"0.4.0": "not-applicable", "0.4.1": R}, "reproduced on 0.4.1"),
        ({"0.4.0": "error", "0.4.1": "skipped"}, "no verdict on the engine: only error and skipped"),
        ({"0.4.1": [R, P, P], "0.4.2": P}, "flaky: reproduced on 0.4.1; passed on 0.4.2"),
        (
            {"1.0": P, "1.1": R, "1.2": P, "1.3": R, "1.4": P, "1.5": R},
            "reproduced on 1.1, 1.3 and 1.5; passed on 1.0, 1.2 and 1.4",
        ),
    ],
)
def test_a_row_says_what_was_seen(made, verdicts, words):
    made.add_row(verdicts)
    assert observed(made) == words


def test_a_release_that_only_another_scenario_ran_lies_between(made):
    made.add_row({"0.4.0": P, "0.4.1": R})
    made.add("vllm==0.4.0.post1", scenario="002-other")
    assert observed(made) == "broke between 0.4.0 and 0.4.1"


def test_a_release_that_the_scenario_names_lies_between(made):
    text = SCENARIO + '[versions]\naffected = ["vllm>=0.4.0,<0.4.4.post4"]\n'
    made.add_row({"0.4.4": R, "0.4.5": P}, scenario_text=text)
    assert observed(made) == "fixed between 0.4.4 and 0.4.5"


@pytest.mark.parametrize(("status", "words"), [("found", "in 0.5.0"), ("range", "between 0.4.3 and 0.5.0")])
def test_a_bisection_shows_that_two_releases_are_neighbours(made, status, words):
    made.add_row({"0.4.3": P, "0.5.0": R})
    made.add_search(status=status, before="vllm==0.4.3", after="vllm==0.5.0")
    assert observed(made) == f"broke {words}"


@pytest.mark.parametrize(
    ("vllm", "words"),
    [
        ("0.9.0", "broke in 0.9.1 (vllm 0.9.0)"),
        ("0.9.1", "broke between 0.9.0 (vllm 0.9.0) and 0.9.1 (vllm 0.9.1)"),
    ],
)
def test_no_release_is_blamed_when_two_packages_changed(made, vllm, words):
    made.add("vllm==0.9.0 vllm-ascend==0.9.0", P)
    made.add(f"vllm=={vllm} vllm-ascend==0.9.1", R)
    assert observed(made) == words


def test_commits_and_other_days_enter_no_claim(made):
    made.add("vllm==0.4.1", R)
    made.add("vllm@main", P)
    made.add("vllm==0.4.2", P, as_of=datetime.date(2025, 7, 30))
    assert observed(made) == "reproduced on 0.4.1"


def test_drift_of_the_newest_dependencies_is_told_apart(made):
    made.add("vllm==0.4.1", P)
    made.add("vllm==0.4.1", R, as_of=FIRST_NIGHT.date())
    assert observed(made) == "passed on 0.4.1; reproduced on 0.4.1 with the newest dependencies"


def test_a_claim_that_rests_on_a_stale_result_says_so(made):
    made.add("vllm==0.4.0", P, scenario_digest="old")
    made.add("vllm==0.4.1", R)
    assert observed(made) == "broke in 0.4.1 (stale)"
