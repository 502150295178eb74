"""A night's budget, its order of cells, and what the folder of nights keeps."""

import datetime

import pytest

from harness.cli import nights
from harness.errors import UsageError
from harness.files import write_whole
from harness.loading import load_scenario
from harness.night.budget import parse_budget
from harness.night.order import by_priority, choose
from harness.night.plan import Task
from harness.night.record import NightRecord, record_path
from harness.report.history import KEPT, list_nights
from harness.results.reading import read_results
from harness.run.cell import Cell
from harness.scenario.versions import Target
from tests.support.made_results import FIRST_NIGHT, MadeResults
from tests.support.scenarios import script_scenario


@pytest.mark.parametrize(
    ("text", "seconds"), [("3h", 10800), ("1h30m", 5400), ("1.5H", 5400), ("2 min 5s", 125), ("0.5s", 0.5)]
)
def test_a_budget_is_a_length_of_time(text, seconds):
    assert parse_budget(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "90", "0s", "-5m", "1h30", "5ms", "1m1m", "nan", "1e3s", "169h", "3 days"]
)
def test_a_bad_budget_is_refused(text):
    with pytest.raises(UsageError, match="--budget"):
        parse_budget(text)


@pytest.fixture
def task(tmp_path):
    (tmp_path / "scenario.toml").write_text(script_scenario("true"))
    scenario = load_scenario(tmp_path)

    def make(version, role, due, age=None, **more):
        last_run = None if age is None else FIRST_NIGHT - datetime.timedelta(days=age)
        cell = Cell(scenario, "default", Target.parse(f"engine=={version}"))
        return Task(cell, role, FIRST_NIGHT, due, last_run, **more)

    return make


def test_new_releases_go_first_then_cells_that_never_ran_then_the_oldest_results(task):
    wanted = [
        task(1, "latest", "new-release", 1),
        task(2, "between", "new-release"),
        task(3, "boundary", "never-run"),
        task(4, "latest", "nightly", 2),
        task(5, "latest", "nightly", 1),
        task(6, "tip", "nightly", 3),
        task(12, "between", "changed", 2, was_surprise=True),
        task(7, "listed", "changed", 1),
        task(8, "between", "never-run"),
        task(9, "listed", "old", 30),
        task(10, "between", "error", 9),
        task(13, "between", "changed", 8, was_surprise=True, is_backfill=True),
        task(11, "latest", "new-release", overran=True),
    ]
    assert by_priority(reversed(wanted)) == wanted


def test_what_fits_is_chosen_by_priority_and_runs_by_environment(task):
    first, long, other, again, late = (task(version, "listed", "never-run") for version in (1, 3, 2, 1, 1))
    tasks = [first, long, other, again, late]

    def estimate(task):
        return 50 if task is long else 10

    assert choose(tasks, estimate, 30, workers=1, most=9) == [first, again, other]
    assert choose(tasks, estimate, 30, workers=4, most=9) == [first, again, late, other]
    assert choose(tasks, estimate, 500, workers=1, most=2) == [first, long]


def test_a_result_outlives_its_night_until_a_later_one_replaces_it(tmp_path):
    def add(number, *more):
        made = MadeResults(tmp_path / "tonight")
        for target, verdict in (("vllm==9", "passed"), *more):
            folder = made.add(target, verdict, night=number)
            folder.rename(folder.with_name(f"{number}-{target}"))
        nights.add(made.root, tmp_path / "nights")

    def kept():
        results = [stored.result for stored in read_results([tmp_path / "nights"]).results]
        return [
            (item.target, (item.started - FIRST_NIGHT).days) for item in results if item.target != "vllm==9"
        ]

    add(0, ("vllm==1", "passed"), ("vllm==2", "passed"), ("vllm==3", "skipped"))
    for number in range(1, KEPT + 1):
        add(number)
    assert kept() == [("vllm==1", 0), ("vllm==2", 0)]
    assert len(list_nights(tmp_path / "nights")) == KEPT

    add(20, ("vllm==1", "passed"), ("vllm==2", "reproduced"))
    add(21)
    assert kept() == [("vllm==2", 0), ("vllm==1", 20), ("vllm==2", 20)]


def test_a_scenario_that_no_kept_night_has_planned_leaves_the_site(tmp_path):
    for number in range(KEPT + 1):
        made = MadeResults(tmp_path / "tonight")
        if number == 0:
            made.add(scenario="001-stays")
            made.add(verdict="reproduced", scenario="002-removed", expected="passed")
        empty = {key: [] for key in ("cells", "left_out", "skipped", "news", "lasting", "notes")}
        numbers = dict.fromkeys(("budget", "seconds", "up_to_date"), 1)
        facts = {"runner": "default", "host": "one", "started": FIRST_NIGHT, "status": "finished"}
        record = NightRecord(variants={"001-stays": "emulated"}, **empty, **numbers, **facts)
        write_whole(record_path(record, made.root), record.model_dump_json())
        nights.add(made.root, tmp_path / "nights")

    assert [item.result.scenario for item in read_results([tmp_path / "nights"]).results] == ["001-stays"]
