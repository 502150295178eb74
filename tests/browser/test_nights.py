"""Three nights of `latest`, run for real. The second one's release breaks three scenarios and fixes five."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.progress import Progress
from harness.report.history import add_night
from harness.report.site import write_site
from tests.browser.chromium import follow, rows
from tests.support.preloaded import Preloaded
from tests.support.project import Project
from tests.support.scenarios import script_scenario, table

BROKEN = {"901-bug": "BUG", "902-bug": "BUG", "903-crash": "crash"}
FIXED = [f"91{number}-old-bug" for number in range(5)]
_SCRIPT = """import sys, faults
fault = faults.BY_SCENARIO.get(sys.argv[1])
print("\\033[32mStarted 引擎\\033[0m\\n" * 152, end="")
if fault:
    sys.exit(f"{fault}: the tokenizer is out of step")
"""


@dataclass
class Nights:
    project: Project
    sites: list[Path]
    """The first page after each night."""


@pytest.fixture(scope="module")
def nights(browser, tmp_path_factory):
    releases = {"1.0": dict.fromkeys(FIXED, "BUG"), "1.1": BROKEN, "1.2": {}}
    with Preloaded() as preloaded, Project(tmp_path_factory.mktemp("nights"), preloaded) as project:
        sites = []
        for night, (version, faults) in enumerate(releases.items()):
            project.index.publish(f"dep=={night + 1}")
            files = {"faults.py": f"BY_SCENARIO = {faults}"}
            project.index.publish(f"toy=={version}", requires=["dep"], files=files)
            for name in (*BROKEN, *FIXED):
                # By the third night, the scenarios say where their bugs were fixed.
                affected = ["toy<1.1" if night == 2 else "toy>=1"] * (name in FIXED)
                versions = table("versions", reported="toy==1.0", affected=affected)
                text = script_scenario(f"python script.py {name}", versions)
                project.scenario(name, text, {"script.py": _SCRIPT})
            project.run("scenarios", "--at", "toy==latest", "--results", "tonight", "-n", "2")
            add_night(project.folder / "tonight", kept := project.folder / "nights")
            sites.append(write_site([kept], project.folder / f"site-{night}", Progress()))
        yield Nights(project, sites)


def test_the_night_of_the_release_opens_with_its_regressions_as_diff_counts_them(page, nights):
    page.goto(nights.sites[1].as_uri())
    assert page.locator("#summary h3").all_inner_texts() == ["2 regressions", "1 new failure", "5 fixes"]
    listed = [
        text.split()[0] for text in page.locator("#summary li > a:first-child:visible").all_inner_texts()
    ]
    assert [*sorted(listed[:2]), listed[2], *sorted(listed[3:])] == [*BROKEN, *FIXED]
    old, new, _ = sorted((nights.project.folder / "nights").iterdir())
    counts = nights.project.repro("diff", old, new, "--json").json["counts"]
    assert [counts[kind] for kind in ("regression", "new-failure", "fix")] == [2, 1, 5]


def test_once_latest_has_moved_on_no_surprise_is_current(page, nights):
    page.goto(nights.sites[2].as_uri() + "?surprises=1")
    assert (page.locator("#summary h2").inner_text(), rows(page)) == ("No surprises", [])
    assert page.locator("#summary h3").all_inner_texts() == ["3 fixes"]
    assert page.locator("td.past").count() == 8
    note = "with the newest dependencies"
    assert (
        page.locator(".observed").first.inner_text()
        == f"reproduced on 1.1 {note}; passed on 1.0 and 1.2 {note}"
    )


def test_a_shared_search_for_the_last_words_of_a_crash_opens_at_its_cell(page, nights):
    page.set_viewport_size({"width": 1400, "height": 500})
    page.goto(nights.sites[1].as_uri() + "?q=crash:+tokenizer")
    assert rows(page) == ["903"]
    assert 0 < page.locator("td.found").bounding_box()["y"] < 450


def open_regression(page, nights):
    page.goto(nights.sites[1].as_uri())
    follow(page, page.get_by_role("link", name="901-bug on toy==1.1"))


def test_a_regression_shows_the_packages_that_differ_from_the_last_pass(page, nights):
    open_regression(page, nights)
    assert "the last pass, of toy==1.0" in page.locator("#packages summary").first.inner_text()
    assert page.locator("#packages td:visible").all_inner_texts() == ["dep", "1", "2", "toy", "1.0", "1.1"]


def test_the_line_that_matched_opens_in_a_numbered_log_and_survives_a_reload(page, nights):
    open_regression(page, nights)
    page.get_by_role("link", name="script.log, from line 153").click()
    for _ in range(2):
        assert page.locator(".chosen").inner_text().split("\n")[:2] == [
            "153",
            "BUG: the tokenizer is out of step",
        ]
        assert page.locator("#log-script-L1 span").text_content() == "Started 引擎\n"
        page.reload()


def test_the_rerun_command_runs_the_scenario_as_it_was_before_an_edit(page, nights):
    open_regression(page, nights)
    _, verb, *arguments = shlex.split(page.locator("#rerun pre").inner_text())
    nights.project.scenario("901-bug", script_scenario("true"))
    cell = nights.project.repro(verb, "--json", *arguments).cell
    assert (cell["scenario"], cell["target"], cell["verdict"]) == ("901-bug", "toy==1.1", "reproduced")
