"""Noticing a symptom while the logs grow."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.judge.watch import SymptomWatch
from harness.scenario.format import Symptom
from tests.support.evidence import traceback_text

KEYS = {"exception": "AttributeError", "message": "属性 'config'", "function": "create_chat_completion"}
BUG = traceback_text(message="没有属性 'config'").encode()


def watched(keys, *pieces):
    watch = SymptomWatch(Symptom(**keys))
    for piece in pieces:
        watch.feed("server", piece)
    return watch


@settings(max_examples=50)
@given(st.lists(st.integers(0, len(BUG)), max_size=6).map(sorted))
def test_a_traceback_is_found_however_its_bytes_arrive(cuts):
    pieces = [BUG[start:end] for start, end in zip([0, *cuts], [*cuts, len(BUG)], strict=True)]
    assert watched(KEYS, *pieces, b"").holds


def test_another_traceback_does_not_stop_the_cell():
    assert not watched(KEYS, traceback_text().encode(), b"").holds


@pytest.mark.parametrize("keys", [{}, {**KEYS, "when": ["true"]}, {"when": ["true"]}])
def test_a_symptom_that_logs_alone_cannot_show_never_stops_the_cell(keys):
    assert not watched(keys, BUG, b"").holds


def test_a_traceback_and_a_pattern_may_come_from_two_logs():
    watch = watched({**KEYS, "log": "^gave up"}, BUG, b"")
    assert not watch.holds
    watch.feed("other", b"\x1b[31mgave\x1b[0m up\n")
    assert watch.holds


def test_a_line_that_is_still_being_written_is_not_judged():
    assert not watched({"log": "code 1$"}, b"code 1", b"37\n", b"").holds
    assert watched({"log": "code 1$"}, b"code 1", b"").holds


def test_the_start_of_the_window_is_not_the_start_of_a_line(monkeypatch):
    monkeypatch.setattr("harness.judge.watch._WINDOW", 10)
    assert not watched({"log": "^BUG"}, b"no DEBUG hello\n", b"more\n", b"").holds
