"""What the first page, the summary and `repro diff` take for news."""

import json
from datetime import timedelta

import pytest

from harness.progress import Progress
from harness.report import diff_formats
from harness.report.diff import compare
from harness.report.formats import FORMATS
from harness.report.matrix import read_matrix
from harness.report.site import write_site
from harness.results.reading import read_results
from harness.results.searches import Probe, read_searches
from tests.support.made_results import FIRST_NIGHT, MACHINE, REAL, MadeResults, add_commit, add_latest

P, R, F = "passed", "reproduced", "other-failure"


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path / "results")


def news(made):
    found = read_matrix([made.root]).news
    return {kind: [item.cell.column.heading for _, item in pairs] for kind, pairs in found.items()}


@pytest.mark.parametrize(
    ("nights", "alarm", "expected"),
    [
        ([("1", P), ("2", R)], "1 surprise", {"regression": ["2"]}),
        ([("1", P), ("2", F), ("2", F)], "1 surprise", {"new-failure": ["2"]}),
        ([("1", P), ("2", R), ("3", R)], "1 surprise", {"regression": ["3"]}),
        ([("1", P), ("2", R), ("3", P)], "", {"fix": ["3"]}),
        ([("1", P), ("2", R), ("3", P), ("3", P)], "", {}),
        ([("2", R), ("3", "not-applicable")], "", {}),
        ([("2", R), ("3", "error")], "1 surprise", {"regression": ["2"]}),
        ([("1", P), ("2", R), ("1", P)], "", {}),
    ],
    ids=["breaks", "lasts", "moves-on", "is-fixed", "stays-fixed", "is-gone", "no-verdict", "is-yanked"],
)
def test_a_surprise_is_current_until_latest_has_a_verdict_elsewhere(made, nights, alarm, expected):
    for night, (version, verdict) in enumerate(nights):
        add_latest(made, night, version, verdict)
    assert (read_matrix([made.root]).alarm, news(made)) == (alarm, expected)


def test_a_surprise_on_a_pinned_release_outlasts_latest(made):
    made.add("vllm==2", R, expected=P)
    add_latest(made, 1, "3", P)
    assert news(made) == {"regression": ["2"]}


def test_a_failing_branch_is_news_until_it_passes(made):
    add_commit(made, "f", 1, P)
    for night in (1, 2):
        add_commit(made, "a", 2, R, night=night)
    assert read_matrix([made.root]).alarm == "1 regression"
    add_commit(made, "c", 3, P, night=3)
    assert (read_matrix([made.root]).alarm, list(news(made))) == ("", ["fix"])


def test_a_bisection_names_the_culprit_and_adds_no_surprise(made, tmp_path):
    add_latest(old := MadeResults(tmp_path / "old"), 0, "1", P)
    add_latest(made, 1, "3", R)
    step = made.add("vllm==2", R, expected=P, night=1)
    ends = {"good": "vllm==1", "bad": "vllm==3", "before": "vllm==1", "after": "vllm==2"}
    made.add_search([Probe(point="vllm==2", verdict=R, result=step.name)], **ends)
    sentence = "Culprit: vllm==2, after vllm==1."
    matrix = read_matrix([old.root, made.root])
    (item,) = json.loads(FORMATS["json"].write(matrix, None))["news"]
    assert (item["kind"], item["target"], item["culprits"]) == ("regression", "vllm==3", [sentence])
    assert f"**{sentence}**" in FORMATS["markdown"].write(matrix, None)
    sides = (read_results([side.root]).own for side in (old, made))
    (change,) = compare(*sides, searches=read_searches([made.root])[0]).changes
    assert (change.kind, change.culprits) == ("regression", [sentence])


def test_a_pinned_cell_that_was_not_due_has_not_stopped(made, tmp_path):
    made.add()
    add_latest(made, 0, "1", P, scenario="002-other")
    add_latest(new := MadeResults(tmp_path / "new"), 1, "1", P, scenario="003-new")
    comparison = compare(read_results([made.root]).own, read_results([new.root]).own, partial=True)
    assert [change.result.scenario for change in comparison.of_kind("stopped")] == ["002-other"]


def test_a_cell_of_latest_that_fails_now_and_then_is_flaky_although_its_lock_changes(made):
    for night in range(10):
        add_latest(made, night, "1", R if night % 3 == 1 else P, packages={"torch": f"2.{night}"})
    ((row, cell),) = read_matrix([made.root]).flaky
    assert (cell.flag("flaky").word, row.observed.split()[:2]) == ("flaky 7/10", ["flaky:", R])


def add_night(made, night, verdict):
    """One runner of emulated cells, which skips what needs a device, and one that has the device."""
    made.add(night=night)
    made.add(verdict="skipped", night=night, scenario="002-device", **REAL)
    machine = MACHINE.model_copy(update={"host": "gpu-1"})
    for scenario in ("001-chat", "002-device"):
        made.add(verdict=verdict, night=night, scenario=scenario, machine=machine, **REAL)


def test_a_runner_that_skips_all_its_cells_is_news_until_it_runs_again(made):
    add_night(made, 0, P)
    assert read_matrix([made.root]).alarm == ""
    for night in (1, 2, 3):
        add_night(made, night, "skipped")
    sentence = "gpu-1 skipped all its 2 cells, 3 times in a row since 2025-09-02. It needs 1 CUDA device."
    first_page = write_site([made.root], made.root / "site", Progress()).read_text(encoding="utf-8")
    for text in (first_page, FORMATS["markdown"].write(read_matrix([made.root]), None)):
        assert "1 runner skipped all its cells" in text
        assert sentence in text
        assert "No surprises" not in text
    add_night(made, 4, P)
    assert read_matrix([made.root]).alarm == ""


def test_diff_fails_on_every_night_on_which_a_runner_skips_all_its_cells(tmp_path):
    sides = [MadeResults(tmp_path / name) for name in ("old", "new")]
    for night, side in enumerate(sides):
        add_night(side, night, "skipped")
    comparison = compare(*(read_results([side.root]).own for side in sides))
    assert (comparison.changes, comparison.exit_code) == ([], 3)
    assert all("gpu-1" in write(comparison) for write in diff_formats.FORMATS.values())
    assert comparison.idle_runners[0].since > FIRST_NIGHT.date()


def test_an_error_on_the_newest_release_does_not_hide_the_regression_from_the_row(made):
    made.add("vllm==1")
    add_latest(made, 0, "2", R)
    add_latest(made, 1, "3", "error")
    (row,) = read_matrix([made.root]).tables[0].rows
    assert row.observed == "passed on 1; reproduced on 2 with the newest dependencies"


@pytest.mark.parametrize(
    ("nights", "kinds"),
    [
        ([(P, R)], ["regression"]),
        ([(P, F), (P, F)], ["new-failure"]),
        ([(R, P)], ["fix"]),
        ([(R, P), (R, P)], []),
        ([(R, R)], []),
        ([(P, P), (P, R), (R, R), (R, R)], []),
    ],
)
def test_the_tip_is_news_while_it_fails_where_the_newest_release_does_not(made, nights, kinds):
    for night, (release, tip) in enumerate(nights):
        add_latest(made, night, "1" if release == P else "2", release, expected=release)
        add_commit(made, str(night), night, tip, night=night, as_of=FIRST_NIGHT.date() + timedelta(night))
    assert list(news(made)) == kinds
