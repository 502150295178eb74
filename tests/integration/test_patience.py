"""Judging ends, and can be interrupted, whatever the pattern and in whichever thread."""

import importlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import StepRecord
from harness.patience import OutOfPatience, find, patience, tick
from tests.support.evidence import load_text, make_evidence
from tests.support.scenarios import scenario_text, step, success, table

ENDLESS, BAIT = "(a+)+$", "a" * 64 + "!"


@pytest.fixture(params=["main thread", "another thread"])
def judged(request, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.import_module(find.__module__), "SECONDS_FOR_A_PATTERN", 0.3)

    def run(log, /, **symptom):
        parts = step(id="job", run="true"), table("symptom", **symptom), success("job.exit_code == 0")
        scenario = load_text(tmp_path, scenario_text(*parts))
        evidence = make_evidence(scenario, {"job": StepRecord(started=0, ended=1, exit_code=0)}, {"job": log})
        if request.param == "main thread":
            return judge(scenario, evidence)
        with ThreadPoolExecutor() as pool:
            return pool.submit(judge, scenario, evidence).result()

    return run


@pytest.mark.parametrize("symptom", [{"log": ENDLESS}, {"when": [f"job.log is search('{ENDLESS}')"]}])
def test_a_pattern_that_takes_too_long_is_an_error_that_names_it(judged, symptom):
    judgement = judged(BAIT, **symptom)
    assert (judgement.verdict, ENDLESS in judgement.reason) == ("error", True)


@pytest.mark.parametrize("between", ["\r", " "])
def test_a_pattern_that_starts_with_anything_is_quick_on_progress_bars(judged, between):
    bars = f"{between}Loading:  50%|#####     | 1/2" * 22_000
    assert judged(bars, log=".*out of memory").verdict == "passed"
    found = judged(f"\u00e9\n{bars}CUDA out of memory\n", log="(?i).*OUT of memory")
    assert (found.verdict, found.sighting.line) == ("reproduced", 2)
    assert found.sighting.text.endswith("CUDA out of memory")


def test_a_search_in_a_thread_ends_when_the_run_is_cancelled():
    checks = iter(range(3))

    def search():
        with patience(check=lambda: next(checks)), patience(60):
            find(re.compile(ENDLESS), BAIT)

    with ThreadPoolExecutor() as pool:
        assert isinstance(pool.submit(search).exception(), StopIteration)


def test_judging_as_a_whole_has_a_limit():
    with patience(-1), pytest.raises(OutOfPatience, match="Simplify the checks"):
        tick()
