"""A long log is read in pieces and searched in windows, whose edges must not show."""

import re

import pytest

from harness.judge.evidence import Log
from harness.judge.logs import Logs
from tests.support.evidence import load_text, make_evidence, traceback_text
from tests.support.scenarios import script_scenario

FILLER = "DEBUG 一切正常 as ever\n"


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr("harness.judge.logs._WINDOW", 640)
    monkeypatch.setattr("harness.judge.evidence._PIECE", 64)


@pytest.fixture
def logs_of(tmp_path):
    scenario = load_text(tmp_path, script_scenario("true"))
    return lambda text: Logs(make_evidence(scenario, {}, {"script": text}))


def test_a_pattern_over_two_lines_is_found_at_every_place(logs_of):
    for before in range(120):
        logs = logs_of(f"{FILLER * before}first\r\nsecond\n{FILLER * (120 - before)}")
        sighting = logs.first_match(re.compile("^first\nsecond$", re.MULTILINE))
        assert (sighting.line, sighting.text) == (before + 1, "first\nsecond")


@pytest.mark.parametrize("pattern", ["^BUG", r"(?<!DE)BUG", r"\AD.*\nDEBUG", r"ever\n\Z", r"ever\n(?![De])"])
def test_the_edge_of_a_window_satisfies_no_anchor(logs_of, pattern):
    for shift in range(len(FILLER)):
        logs = logs_of(f"{'x' * shift}\n{FILLER * 120}end")
        assert logs.first_match(re.compile(pattern, re.MULTILINE)) is None


def test_a_traceback_is_found_across_pieces(logs_of):
    step, found = logs_of(FILLER * 100 + traceback_text() + FILLER).first_traceback()
    assert (step, found.line, found.frames[0].function) == ("script", 101, "create_chat_completion")


@pytest.mark.parametrize("end", ["", "\n", "\n\n\n"])
def test_the_tail_knows_its_line(logs_of, end):
    sighting = logs_of("\n".join(map(str, range(1, 10_001))) + end).tail("script")
    assert (sighting.line, sighting.text.split()) == (9986, [str(line) for line in range(9986, 10_001)])


def test_a_character_split_between_pieces_survives_and_a_cut_holds(tmp_path):
    path = tmp_path / "step.log"
    path.write_bytes("好".encode() * 200 + b"\xff teardown")
    assert Log.whole(path).cut(601).text() == "好" * 200 + "\ufffd"
