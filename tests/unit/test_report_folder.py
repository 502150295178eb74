"""The site's folder: whole by itself, rewritten only where it changes, and never at another file's cost."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from bs4 import BeautifulSoup

from harness.progress import Progress
from harness.report.folder import ForeignFileError
from harness.report.matrix import read_matrix
from harness.report.site import write_site
from tests.support.made_results import FIRST_NIGHT, REAL, MadeResults, add_showcase

LONG_LOG = b"line\n" * 50_000


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path / "results")


def build(made, name="site"):
    return write_site([made.root], made.root / name, Progress()).parent


def files(site, fact=lambda file: file.read_bytes()):
    return {str(file.relative_to(site)): fact(file) for file in site.rglob("*") if file.is_file()}


def stamp(file):
    return file.stat().st_ino, file.stat().st_mtime_ns


def test_every_link_stays_within_a_copy_of_the_site(made, tmp_path):
    add_showcase(made)
    made.add("vllm==9", log=LONG_LOG)
    site = shutil.move(build(made), tmp_path / "published")
    reached = {site / "index.html"}
    for page in site.rglob("*.html"):
        for element in BeautifulSoup(page.read_bytes(), "html.parser").select("[href], [src]"):
            address = element.get("href") or element["src"]
            if not address.startswith(("#", "data:")) and not (element.name == "a" and "://" in address):
                reached.add((page.parent / re.split("[?#]", address)[0]).resolve())
    loaded_by_scripts = {*site.glob("locks/*.js"), *site.glob("scenarios/*.js")}
    assert reached == {site / name for name in files(site)} - loaded_by_scripts


def test_a_new_result_costs_only_its_own_pages(made):
    add_showcase(made)
    before = files(build(made), stamp)
    assert files(build(made), stamp) == before
    made.add("sglang==0.4.4.post1", "error", scenario="005-new", night=9)
    changed = {name for name, _ in files(build(made), stamp).items() - before.items()}
    own = {"scenarios/005-new.html", "scenarios/005-new.js", read_matrix([made.root]).runs[-1].page}
    assert changed == {"index.html", "compare.html", *own}


def test_a_site_kept_up_to_date_equals_one_built_at_once(made):
    changes = [
        {"target": "vllm==0.4.0"},
        {"target": "vllm==0.4.2", "verdict": "reproduced"},
        {"target": "vllm==0.4.1.post1", "scenario": "002-other"},
        {"target": "vllm==0.4.1"},
        {"target": "vllm==0.4.1", "verdict": "reproduced", **REAL},
        {"target": "vllm==0.4.1", "verdict": "error"},
        {"target": "vllm==0.4.1", "as_of": FIRST_NIGHT.date()},
        {"target": "vllm==0.4.2", "packages": {"torch": "3"}, "scenario_digest": "new", "title": "New"},
        {"target": "vllm==0.4.0", "night": -1},
        {"target": "sglang==1", "scenario": "003-later", "night": 30},
    ]
    for number, change in enumerate(changes):
        made.add(**change)
        assert files(build(made)) == files(build(made, f"fresh-{number}")), change
    made.add_search()
    assert files(build(made)) == files(build(made, "last"))


def test_pages_go_with_their_results_and_other_files_stay(made):
    folder = made.add(log=LONG_LOG)
    site = build(made)
    theirs = {"CNAME", "cells/0123456789abcdef.html", "logs/0123456789abcdef-0.txt", "static/my.css"}
    for name in theirs:
        (site / name).write_text("mine")
    shutil.rmtree(folder)
    assert set(files(build(made))) == theirs | set(files(build(made, "fresh")))


@pytest.mark.parametrize("kind", ["file", "link", "folder"])
def test_someone_elses_index_is_left_alone(made, kind):
    index = made.root / "site" / "index.html"
    index.parent.mkdir()
    {"file": index.touch, "link": lambda: index.symlink_to("elsewhere"), "folder": index.mkdir}[kind]()
    before = index.lstat()
    with pytest.raises(ForeignFileError):
        build(made)
    assert (list(index.parent.iterdir()), index.lstat().st_ino) == ([index], before.st_ino)


def test_a_deleted_page_comes_back(made):
    made.add(log=LONG_LOG)
    whole = files(site := build(made))
    for name in whole:
        (site / name).unlink()
        assert files(build(made)) == whole, name


def test_runs_that_write_at_once_leave_every_result_in_the_site(made):
    def run(number):
        shutil.move(
            MadeResults(made.root.parent / str(number)).add(f"vllm=={number}"), made.root / f"r{number}"
        )
        build(made)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, range(6)))
    assert files(made.root / "site") == files(build(made, "fresh"))
