"""Which row and column a result goes to, which run a cell shows, and its marks."""

import datetime
import shlex
import shutil

import pytest

from harness.host import ImageFacts
from harness.report.matrix import read_matrix
from harness.report.runs import rerun_command
from harness.scenario.format import Hardware
from tests.support.made_results import FIRST_NIGHT, MACHINE, REAL, SCENARIO, MadeResults

P, R = "passed", "reproduced"
DAY = datetime.date(2025, 7, 30)


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path / "results")


def cells(made):
    return [cell for _, cell in read_matrix([made.root]).cells()]


def marks(made):
    return [[flag.word for flag in cell.flags] for cell in cells(made)]


def test_releases_come_in_version_order_and_everything_else_after_them(made):
    made.add("vllm@git+https://example.org/vllm@" + "ab12" * 10)
    made.add("vllm==0.9.0", as_of=DAY)
    made.add_row(dict.fromkeys(["0.10.0", "0.9.0.post1", "0.9.0", "0.9.0rc1"], P))
    (table,) = read_matrix([made.root]).tables
    labels = ["0.9.0rc1", "0.9.0", "0.9.0.post1", "0.10.0", "0.9.0 as of 2025-07-30", "@ab12ab12ab"]
    assert [column.label for column in table.columns] == labels


def test_each_set_of_packages_has_a_table(made):
    for target in (
        "",
        "what is this",
        "vllm==1",
        "sglang==1",
        "vllm==2 vllm-ascend==1",
        "vllm==1 vllm-ascend@file:///src/fix",
    ):
        made.add(target)
    tables = read_matrix([made.root]).tables
    assert [(table.engine, [column.label for column in table.columns]) for table in tables] == [
        ("sglang", ["1"]),
        ("vllm", ["1"]),
        ("vllm-ascend + vllm", ["1 (vllm 2)", "@…/fix (vllm 1)"]),
        ("No target", ["Python alone"]),
        ("Other targets", ["what is this"]),
    ]


@pytest.mark.parametrize(
    ("verdicts", "shown", "words"),
    [
        ([R, "skipped"], R, []),
        ([R, "error"], R, ["then error"]),
        ([R, "error", "skipped"], R, ["then error"]),
        (["error", R], R, []),
        (["error", "skipped"], "error", []),
        ([R, "not-applicable"], "not-applicable", []),
        ([P, R, R], R, ["flaky 2/3"]),
        ([[R, P, P, "error"]], R, ["flaky 1/3"]),
        ([[R, "error"]], R, []),
        ([R, P], P, ["flaky 1/2", "changed"]),
    ],
)
def test_which_run_a_cell_shows(made, verdicts, shown, words):
    for verdict in verdicts:
        made.add(verdict=verdict)
    assert ([cell.verdict for cell in cells(made)], marks(made)) == ([shown], [words])


@pytest.mark.parametrize(
    "before", [{"packages": {"torch": "1"}}, {"scenario_digest": "a"}, {"emulator": "a"}]
)
def test_a_change_that_has_a_cause_is_not_flaky(made, before):
    made.add(verdict=P, **before)
    made.add(verdict=R)
    assert marks(made) == [["changed"]]


def test_a_checkout_that_was_fixed_is_not_flaky(made):
    made.add("vllm@/src/vllm", R)
    made.add("vllm@/src/vllm", P)
    assert marks(made) == [["changed"]]


@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"night": 6}, []),
        ({"night": 8}, ["stale"]),
        ({"scenario_digest": "new"}, ["stale"]),
        ({"emulator": "new"}, ["stale"]),
        ({"scenario_digest": "new", "scenario": "002-other"}, []),
        ({"scenario_digest": "old", "verdict": "skipped"}, []),
    ],
)
def test_what_makes_a_result_stale(made, later, words):
    made.add("vllm==1")
    made.add("vllm==2", **later)
    assert marks(made) == [words, []]


def test_profiles_never_share_a_row(made):
    made.add(verdict=P)
    made.add(verdict=R, hardware=Hardware(kind="cuda", emulated=True, profile="h100"))
    found = [(row.setup.device, cell.verdict) for row, cell in read_matrix([made.root]).cells()]
    assert found == [("emulated CUDA", P), ("emulated CUDA h100", R)]


def test_devices_and_architectures_never_share_a_row(made):
    made.add(verdict=P, **REAL)
    made.add(verdict=R, **REAL | {"device_model": "NVIDIA A100"})
    made.add(verdict=P, **REAL, machine=MACHINE.model_copy(update={"architecture": "aarch64"}))
    made.add(verdict="skipped", **REAL)
    made.add(verdict="error", **REAL)
    found = [(row.setup.device, row.label, cell.verdict) for row, cell in read_matrix([made.root]).cells()]
    assert found == [
        ("real CUDA", "reported, x86_64", "error"),
        ("real NVIDIA A100", "reported, x86_64, venv", R),
        ("real NVIDIA H100", "reported, aarch64, venv", P),
        ("real NVIDIA H100", "reported, x86_64, venv", P),
    ]


@pytest.mark.parametrize(
    ("real", "words"), [(P, [["≠ emulated"], ["≠ real"]]), (R, [[], []]), ("error", [[], []])]
)
def test_a_disagreement_is_flagged_on_both_sides(made, real, words):
    made.add(verdict=R)
    made.add(verdict=real, **REAL)
    assert marks(made) == words


def test_a_chosen_day_does_not_replace_the_releases_own_verdict(made):
    made.add(verdict=P)
    made.add(verdict=R, as_of=DAY)
    assert [(cell.verdict, cell.column.is_release) for cell in cells(made)] == [(P, True), (R, False)]


def test_dependencies_that_a_bisection_pins_stay_in_the_engines_table(made):
    text = SCENARIO + '[versions]\nreported = "vllm==0.9.2"\n'
    made.add("vllm==0.9.2", scenario_text=text)
    made.add("transformers==4.54.0 vllm==0.9.2", R, as_of=DAY, scenario_text=text)
    (table,) = read_matrix([made.root]).tables
    assert (table.engine, table.rows[0].observed) == ("vllm", "passed on 0.9.2")
    assert table.columns[1].label == "0.9.2 (transformers 4.54.0) as of 2025-07-30"


def test_a_pinned_dependency_stays_in_the_engines_table_and_a_plugin_does_not(made):
    text = SCENARIO + '[versions]\nreported = "vllm==0.9.2"\n'
    made.add("vllm==0.9.2", R, scenario_text=text)
    made.add("transformers==4.53.3 vllm==0.9.2", scenario_text=text)
    made.add("vllm==0.9.2 vllm-ascend==0.9.2", scenario_text=text)
    engine, plugin = read_matrix([made.root]).tables
    assert (engine.engine, plugin.engine) == ("vllm", "vllm-ascend + vllm")
    assert [column.label for column in engine.columns] == ["0.9.2", "0.9.2 (transformers 4.53.3)"]
    assert "fixed" not in engine.rows[0].observed


def test_a_day_that_the_scenario_sets_is_its_own(made):
    made.add(as_of=DAY, scenario_text=SCENARIO + f"[environment]\nas_of = {DAY}\n")
    assert cells(made)[0].column.is_release


def test_the_nights_of_latest_are_one_cell_and_say_since_when(made):
    for night, verdict in enumerate([R, P, R, "error", R]):
        made.add(verdict=verdict, night=night, as_of=FIRST_NIGHT.date() + datetime.timedelta(days=night))
    (cell,) = cells(made)
    assert (len(cell.runs), cell.column.is_release, str(cell.since.day)) == (5, False, "2025-09-03")


def test_the_newest_surprise_comes_first(made):
    made.add("vllm==1", R, expected=P)
    made.add("vllm==2", R, expected=P, night=1)
    made.add("vllm==1", R, expected=P, night=2)
    assert [cell.column.label for _, cell in read_matrix([made.root]).surprises] == ["2", "1"]


def test_a_result_in_two_folders_counts_once(made, tmp_path):
    made.add()
    shutil.copytree(made.root, tmp_path / "copy" / "artifact")
    made.add("vllm==2")
    assert len(read_matrix([made.root, tmp_path / "copy"]).runs) == 2


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, "--variant emulated --at vllm==0.4.1"),
        ({"target": "", "variant": "default", "hardware": Hardware()}, "--variant default"),
        ({"target": "a==1 b@/it's; here", "variant": "x y"}, "--variant 'x y' --at \"a==1 b@/it's; here\""),
        (
            {"as_of": DAY, "verdict": [R, P]},
            "--variant emulated --at vllm==0.4.1 --as-of 2025-07-30 --attempts 2",
        ),
        ({"confined": True}, "--variant emulated --at vllm==0.4.1 --confine"),
        (REAL, "--variant reported --at vllm==0.4.1 --backend venv"),
        (
            {"backend": "docker", "image": ImageFacts(name="ours", id="1", base="python:3", base_id="2")},
            "--variant emulated --at vllm==0.4.1 --backend docker --base-image python:3",
        ),
        (
            {"backend": "docker", "image": ImageFacts(name="theirs", id="1", base="theirs", base_id="1")},
            "--variant emulated --at vllm==0.4.1 --backend docker --image official",
        ),
    ],
)
def test_the_rerun_command(made, fields, options):
    copy = made.add(**fields) / "scenario/001-chat"
    assert shlex.split(rerun_command(cells(made)[0].shown)) == shlex.split(f"repro run {copy} {options}")
