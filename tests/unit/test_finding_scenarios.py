"""Selecting scenarios by id, number or path, and copying their folders."""

from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.loading import load_scenario
from harness.scenario.catalog import find_folders, passed_over
from harness.scenario.snapshot import snapshot_digest, snapshot_files, take_snapshot
from tests.support.scenarios import script_scenario


@pytest.fixture(autouse=True)
def _own_scenarios(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("900-first", "901-second", "901-twin"):
        Path("scenarios", name).mkdir(parents=True)
        Path("scenarios", name, "scenario.toml").write_text(script_scenario("true"))


@pytest.mark.parametrize(
    "selector", ["900", "0900", "900-first", "scenarios/900-first/", "scenarios/900-first/scenario.toml"]
)
def test_every_way_of_naming_a_scenario_gives_it_once(selector):
    assert [load_scenario(folder).id for folder in find_folders([selector, "900"])] == ["900-first"]


def test_no_selector_gives_the_shipped_scenarios_too_and_all_of_them_load():
    ids = [load_scenario(folder).id for folder in find_folders([])]
    assert {"001-ascend-dp-rank", "900-first"} <= set(ids)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("901", "could be 901-second or 901-twin"),
        ("twin", "Did you mean '901-twin'"),
        ("x" * 999, "no scenario"),
    ],
    ids=["two", "part", "long"],
)
def test_a_selector_that_names_no_single_scenario_is_refused(selector, message):
    with pytest.raises(UsageError, match=message):
        find_folders([selector])


def test_a_snapshot_follows_links_and_leaves_out_results_and_clutter(tmp_path):
    folder = tmp_path / "scenarios/900-first"
    for name in ("reports/result.json", "__pycache__/x.pyc", "data/body.json", "../../shared.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    (folder / "shared.py").symlink_to(tmp_path / "shared.py")
    (folder / "data/loop").symlink_to(folder)
    copy = tmp_path / "copy"
    take_snapshot(load_scenario(folder), copy, left_out=[folder / "reports"])
    names = [str(file.relative_to(copy)) for file in snapshot_files(copy)]
    assert names == ["data/body.json", "scenario.toml", "shared.py"]
    before = snapshot_digest(copy)
    (copy / "shared.py").write_text("changed")
    assert snapshot_digest(copy) != before
    assert (tmp_path / "shared.py").read_text() != "changed"


@pytest.mark.parametrize(
    "name",
    ["Scenario.toml", "scenario.TOML", "scenario.toml.txt", "scenarios.toml", "senario.toml", "bug.toml"],
)
@pytest.mark.parametrize("selectors", [["scenarios"], ["scenarios/900-first"], ["900"]], ids=str)
def test_a_misnamed_file_is_refused_with_the_right_name(name, selectors):
    Path("scenarios/900-first/scenario.toml").rename(f"scenarios/900-first/{name}")
    with pytest.raises(UsageError, match=f"{name}: .* exactly scenario.toml"):
        list(map(load_scenario, find_folders(selectors)))


@pytest.mark.parametrize("name", ["scenario.toml.disabled", "scenario.py", "scenarios.md", "notes.txt"])
def test_a_file_that_is_set_aside_or_something_else_makes_no_scenario(name):
    Path("scenarios/900-first/scenario.toml").rename(f"scenarios/900-first/{name}")
    assert [folder.name for folder in find_folders(["scenarios"])] == ["901-second", "901-twin"]


def test_scenarios_are_found_at_any_depth_and_copies_of_them_are_not():
    text = script_scenario("true")
    copies = ["reports/cells/20260101T000000Z_y/scenario/y", ".git/y", "env/lib/y", "build/lib/y"]
    for name in ["tests/repro/serving/dp/y", "tests/repro/dist/z", *copies]:
        Path(name).mkdir(parents=True)
        Path(name, "scenario.toml").write_text(text)
    for name in ("env/pyvenv.cfg", "pyproject.toml"):
        Path(name).touch()
    Path("tests/repro/loop").symlink_to("..")
    assert [folder.name for folder in find_folders(["."])] == [
        "900-first",
        "901-second",
        "901-twin",
        "z",
        "y",
    ]


def test_two_with_one_id_are_both_found_and_the_id_names_neither():
    Path("scenarios/deeper").mkdir()
    Path("scenarios/901-twin").rename("scenarios/deeper/900-first")
    assert [folder.name for folder in find_folders([])].count("900-first") == 2
    with pytest.raises(UsageError, match="scenarios/900-first or scenarios/deeper/900-first"):
        find_folders(["900-first"])


def test_a_loose_file_and_a_scenario_within_another_are_named():
    Path("scenarios/900-first/scenario.toml").rename("scenarios/loose.toml")
    Path("scenarios/901-twin").rename("scenarios/901-second/inner")
    loose, inner = passed_over(["scenarios"], find_folders(["scenarios"]))
    assert ("loose.toml" in loose, "901-second/inner" in inner) == (True, True)
