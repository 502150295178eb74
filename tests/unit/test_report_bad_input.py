"""Foreign text stays text, and what is damaged is named and left out."""

import json
import os
import shutil

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from harness.progress import Progress
from harness.report.matrix import read_matrix
from harness.report.site import write_site
from harness.report.text import showable, showable_bytes, web_address
from tests.support.made_results import MARKUP, MadeResults, add_unruly


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path / "results")


def pages(made):
    site = write_site([made.root], made.root / "site", Progress()).parent
    found = sorted(site.rglob("*.html"))
    return {
        file.parent.name: BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser") for file in found
    }


def test_foreign_text_stays_text_on_every_page(made):
    add_unruly(made)
    found = pages(made)
    assert set(found) == {"site", "cells", "scenarios"}
    for soup in found.values():
        assert MARKUP in soup.text
        assert "␀␛[2J��� 你好" in soup.text
        assert not soup.select("body script, img, [onerror], [href^=javascript]")
    assert "�� broken" in found["cells"].select_one("#logs").text
    assert {path.name for path in made.root.iterdir()} == {"cells", "searches", "site"}


@given(st.text(st.sampled_from("a\r\n\t\x00\x1b\x7f\x85é你\u202e\ud800\udfff\uffff😀")))
def test_the_quick_way_to_clean_a_page_gives_the_same(text):
    assert showable_bytes(text) == showable(text).encode()


@pytest.mark.parametrize(
    "url",
    ["javascript:a()", " javascript:a()", "java\nscript:a", "data:text/html,a", "//a", 'https://a"b', ""],
)
def test_only_a_web_address_becomes_a_link(url):
    assert web_address(url) is None


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (b"", "result.json is damaged"),
        (b'{"format": 1, "scen', "result.json is damaged"),
        (b"\xff\xfe", "result.json is damaged"),
        (b"[]", "result.json is damaged"),
        pytest.param(b"[" * 100_000, "result.json is damaged", id="deep"),
        (b'{"format": 2}', "it has format 2, which needs a newer release"),
        ({"format": 2}, "it has format 2, which needs a newer release"),
        ({"verdict": "fine"}, "damaged (verdict: "),
        ({"title": "\ud800"}, "result.json is damaged"),
        ({"started": "0001-01-01T00:00:00+10:00"}, "damaged (started: "),
        ({"seconds": float("nan")}, "damaged (seconds: "),
        ({"attempts": [{"verdict": "skipped", "reason": "", "seconds": 0}]}, "damaged (attempts: "),
        (None, "result.json cannot be read"),
    ],
)
def test_a_damaged_result_is_named_and_the_rest_is_built(made, damage, words):
    file = made.add("vllm==1") / "result.json"
    made.add("vllm==2")
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(file.read_bytes()) | damage).encode()
    file.unlink() if damage is None else file.write_bytes(damage)
    index = pages(made)["site"]
    (problem,) = index.select("#left-out li")
    assert problem.text.startswith(f"{file.parent}: ")
    assert words in problem.text
    assert [heading.text for heading in index.select("thead b")] == ["2"]


def test_a_damaged_search_and_a_folder_with_a_broken_name_are_named(made):
    made.add_search().write_text("{")
    (folder := made.root / os.fsdecode(b"\xff")).mkdir()
    (folder / "result.json").touch()
    assert len(pages(made)["site"].select("#left-out li")) == 2


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("attempts/1/evidence.json", "the evidence"),
        ("attempts/1/server.log", "the log of server"),
        ("lock.txt", "the lock"),
    ],
)
def test_a_missing_file_is_named_until_it_arrives(made, tmp_path, name, words):
    file = made.add() / name
    shutil.move(file, tmp_path / "away")
    assert pages(made)["cells"].select_one(".missing").text.endswith(f": {words}.")
    shutil.move(tmp_path / "away", file)
    assert not pages(made)["cells"].select(".missing")


@pytest.mark.parametrize("text", ["", "= not TOML", "symptom = 3\nsuccess = [1]\nvariants = 2\nversions = 1"])
def test_a_damaged_scenario_file_does_not_pass_for_one_without_a_symptom(made, text):
    made.add(scenario_text=text)
    assert (
        "missing from its newest result, or damaged" in pages(made)["scenarios"].select_one("#symptom").text
    )


@pytest.mark.parametrize("name", ["attempts/1/server.log", "attempts/1"])
def test_a_link_in_a_result_publishes_nothing_from_outside(made, tmp_path, name):
    folder = made.add(log=b"not for the site")
    (folder / name).rename(tmp_path / "outside")
    (folder / name).symlink_to(tmp_path / "outside")
    assert "not for the site" not in pages(made)["cells"].text


def test_an_empty_folder_gives_a_page_that_says_what_to_run(made):
    assert pages(made)["site"].select_one("pre.command").text.startswith("repro run ")
    assert read_matrix([made.root]).left_out == []
