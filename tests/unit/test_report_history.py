"""A site with a long history: its index of runs, and its packed pages."""

import base64
import shutil
import zlib

import pytest
from bs4 import BeautifulSoup

from harness.progress import Progress
from harness.report import cell_pages, run_index, site
from harness.report.matrix import read_matrix
from tests.support.made_results import MARKUP, MadeResults, add_latest, add_sparse, add_unruly


@pytest.fixture
def made(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "WORTH_REMEMBERING", 1)
    monkeypatch.setattr(cell_pages, "MOST_PLAIN", 0)
    return MadeResults(tmp_path / "results")


def build(made, name="site"):
    out = site.write_site([made.root], made.root.parent / name, Progress()).parent
    return {str(file.relative_to(out)): file.read_bytes() for file in out.rglob("*") if file.is_file()}


def unpacked(page):
    packed = BeautifulSoup(page, "html.parser").select_one("#packed").text
    return BeautifulSoup(zlib.decompress(base64.b64decode(packed)), "html.parser")


@pytest.mark.parametrize("room", [cell_pages.ROOM, 1])
def test_a_site_that_gains_and_loses_nights_equals_one_built_at_once(made, monkeypatch, room):
    monkeypatch.setattr(cell_pages, "ROOM", room)
    course = [
        ("1", "passed"),
        ("1", "passed"),
        ("1", "passed"),
        ("2", "reproduced"),
        ("2", "error"),
        ("3", "passed"),
    ]
    nights = []
    for night, (version, verdict) in enumerate(course):
        nights.append(
            [add_latest(made, night, version, verdict), made.add(verdict="reproduced", night=night)]
        )
        for folder in nights.pop(0) if len(nights) > 4 else ():
            shutil.rmtree(folder)
        assert build(made) == build(made, f"fresh-{night}"), night


def test_a_build_reads_only_new_and_changed_results(made, monkeypatch):
    made.add()
    damaged = made.add(night=1)
    build(made)
    new = made.add(night=2)
    (damaged / "result.json").write_text("{")
    read, result_bytes = [], run_index.result_bytes
    monkeypatch.setattr(run_index, "result_bytes", lambda path: read.append(path) or result_bytes(path))
    assert b"1 result left out" in build(made)["index.html"]
    assert read == [str(damaged), str(new)]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: data.replace(b'"runs": [', b'"runs": [1, ')]
)
def test_a_damaged_index_is_made_again(made, damage):
    made.add()
    whole = build(made)
    index = made.root.parent / "site" / site.RUN_INDEX
    index.write_bytes(damage(index.read_bytes()))
    assert build(made) == whole


def test_short_of_room_only_runs_that_repeat_a_verdict_lose_their_logs(made, monkeypatch):
    monkeypatch.setattr(cell_pages, "ROOM", 1)
    for night, verdict in enumerate(["passed"] * 3 + ["reproduced"] * 3):
        made.add(verdict=verdict, night=night)
    files = build(made)
    pages = [unpacked(files[run.page]) for run in read_matrix([made.root]).runs]
    assert [bool(page.select("#logs")) for page in pages] == [False, False, True, True, False, True]
    assert all(page.select("#checks") and page.select("#rerun") for page in pages)


def test_foreign_text_stays_text_in_a_packed_page_and_its_history(made):
    for _ in range(2):
        add_unruly(made)
    files = build(made)
    page = unpacked(files[read_matrix([made.root]).runs[-1].page])
    assert MARKUP in page.text
    assert page.select("img, script") == []
    (history,) = (data for name, data in files.items() if name.startswith("history/"))
    assert (b"&lt;img" in history, b"<img" in history) == (True, False)


def test_a_sparse_matrix_has_no_element_for_each_cell_that_has_not_run(made):
    add_sparse(made, 40, 2)
    rows = BeautifulSoup(build(made)["index.html"], "html.parser").select(".grid tbody tr")
    assert {sum(int(cell.get("colspan", 1)) for cell in row.select("td")) for row in rows} == {80}
    assert max(len(row.select("td")) for row in rows) == 5
