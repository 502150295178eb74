"""A log matches the scenario of its own bug, and no other."""

import pytest

import harness
from tests.support.drafts import CRASH, REQUEST, SERVER

KNOWN = """
format = 1
title = "A weight is lost"
url = "https://github.com/some/engine/issues/7"
versions = { reported = "vllm==0.9.1", affected = ["vllm>=0.9.0,<0.9.3"] }
variants.emulated.hardware = { kind = "cuda", emulated = true }
steps = [{ id = "script", run = "true" }]
success.when = ["script.exit_code == 0"]
[symptom]
"""
BY_TRACEBACK = 'exception = "KeyError"\nmessage = "the_lost_weight"\nfunction = "pick"'
BUG = CRASH.replace("lost_weight", "the_lost_weight")


@pytest.fixture
def match(tmp_path):
    def match(text, **symptoms):
        for name, symptom in (symptoms or {"known": BY_TRACEBACK}).items():
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "scenario.toml").write_text(KNOWN + symptom)
        (tmp_path / "log").write_text(text)
        return harness.match_report(tmp_path / "log", *(tmp_path / name for name in symptoms or ["known"]))

    return match


@pytest.mark.parametrize(
    ("text", "basis"),
    [
        (SERVER + REQUEST + BUG, "traceback"),
        (BUG.replace("\n", "\n(Worker pid=4) ERROR 01-02 03:04:05 [core.py:1] "), "traceback"),
        (BUG.replace("\n", "^M\n"), "traceback"),
        (CRASH.replace("lost_weight", "other") + BUG, "traceback"),
        ("It ends with KeyError: 'the_lost_weight'", "exception"),
        ('{"title": "x", "body": "y", "html_url": "https://github.com/some/engine/issues/7"}', "url"),
    ],
)
def test_the_bug_is_known_with_its_fix(match, text, basis):
    (found,) = match(text)
    assert (found.scenario, found.basis, found.fixed_in) == ("known", basis, "vllm 0.9.3")


@pytest.mark.parametrize(
    "text",
    [
        BUG.replace("pick", "drop"),
        BUG.replace("KeyError", "ValueError"),
        BUG.replace("the_lost", "a_found"),
        BUG.replace("vllm/", "sglang/"),
        "Why is it called the_lost_weight?",
    ],
)
def test_a_similar_bug_is_another(match, text):
    assert match(text) == []


def test_the_closest_match_comes_first(match):
    found = match(BUG, a_pattern='log = "lost_weight"', whole=BY_TRACEBACK, other='log = "never said"')
    assert [item.scenario for item in found] == ["whole", "a_pattern"]


@pytest.mark.parametrize(("release", "is_back"), [("0.9.1", False), ("0.10.0", True)])
def test_a_report_on_a_fixed_release_is_pointed_out(match, release, is_back):
    (found,) = match(f"vllm {release}{BUG}")
    assert ("may be back" in found.fix) == is_back
