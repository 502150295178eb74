"""A site with many new pages, which several processes write."""

import os

import pytest

from harness.report.site import WORTH_SHARING
from tests.support.made_results import MadeResults, add_grid


@pytest.fixture
def made(project):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("One core writes a site alone.")
    made = MadeResults(project.results)
    add_grid(made, 5, WORTH_SHARING // 5, log_lines=1)
    made.add("vllm==9", log=b"line\n" * 50_000)
    return made


def files(site):
    return {file.relative_to(site): file.read_bytes() for file in site.rglob("*") if file.is_file()}


def test_the_site_is_the_same_as_from_one_core(project, made):
    assert project.repro("report", "--out", "shared").code == 0
    project.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert project.repro("report", "--out", "alone").code == 0
    assert files(project.folder / "shared") == files(project.folder / "alone")


def test_a_failure_that_a_helper_meets_is_told_once(project, made):
    (foreign := project.results / "site/scenarios/003-made-up.html").parent.mkdir(parents=True)
    foreign.write_text("Mine")
    outcome = project.repro("report")
    assert (outcome.code, outcome.err.count("in the way"), foreign.read_text()) == (2, 1, "Mine")
    assert "Traceback" not in outcome.err
