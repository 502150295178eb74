"""Nothing in a folder of results hides one of them: no stray file, and no scenario with the same id."""

import json
import os

import pytest

from harness.report.diff import compare
from harness.report.matrix import read_matrix
from harness.results.reading import read_results
from harness.run.resume import EarlierResults
from tests.support.made_results import MadeResults


def rewrite(folder, **keys):
    file = folder / "result.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | keys))


@pytest.mark.parametrize("where", [".", "cells"])
@pytest.mark.parametrize("stray", ['{"cells": [{"verdict": "passed"}]}', "", "a table", "folder", "pipe"])
def test_a_stray_result_json_hides_nothing(tmp_path, where, stray):
    folder = MadeResults(tmp_path).add("vllm==0.4.1", "reproduced")
    path = tmp_path / where / "result.json"
    {"folder": os.mkdir, "pipe": os.mkfifo}.get(stray, lambda file: file.write_text(stray))(path)
    reading = read_results([tmp_path])
    assert ([stored.folder for stored in reading.results], reading.left_out) == ([folder], [])


@pytest.mark.parametrize(
    ("folder", "digest", "names"),
    [
        ("b/bug", "2", ["bug (a/bug)", "bug (b/bug)"]),
        ("b/bug", "1", ["bug"]),
        ("a/bug", "2", ["bug"]),
        (None, "2", ["bug"]),
    ],
    ids=["another", "moved", "edited", "of an older release"],
)
def test_only_another_scenario_with_the_id_gets_a_row_of_its_own(tmp_path, folder, digest, names):
    made = MadeResults(tmp_path)
    first = made.add("vllm==0.4.1", "reproduced", scenario="bug", night=1)
    rewrite(first, scenario_folder="a/bug", scenario_digest="1")
    second = made.add("vllm==0.4.1", "passed", scenario="bug", night=2)
    rewrite(second, scenario_folder=folder, scenario_digest=digest)
    assert list(read_matrix([tmp_path]).scenarios) == names
    results = read_results([tmp_path]).results
    assert compare(results, results).exit_code == 0


@pytest.mark.parametrize("checked", [False, True])
def test_a_failure_that_may_be_an_unchecked_caches_is_not_reused(tmp_path, checked):
    folder = MadeResults(tmp_path).add("vllm==0.4.1", "other-failure")
    attempt = {"verdict": "other-failure", "reason": "EOFError: marshal data too short", "seconds": 1}
    rewrite(folder, attempts=[attempt], cache_checked=checked)
    (stored,) = read_results([tmp_path]).results
    assert EarlierResults([stored]).find(stored.result, 1) is (stored if checked else None)
