"""Which scenario a cell's command names."""

import shutil

import pytest

from harness import locations
from harness.report.matrix import read_matrix
from harness.report.runs import rerun_command
from harness.scenario.snapshot import snapshot_digest
from tests.support.made_results import SCENARIO, MadeResults


@pytest.fixture
def made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locations, "shipped_scenarios", lambda: tmp_path / "shipped")
    return MadeResults(tmp_path / "reports")


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, text in {"scenario.toml": SCENARIO, **files}.items():
        (folder / name).write_text(text)
    return folder


def named(root):
    return rerun_command(read_matrix([root]).runs[-1]).split()[2]


@pytest.mark.parametrize(
    ("shipped", "is_shadowed", "by_id"),
    [
        ({}, False, True),
        ({"scenario.toml": SCENARIO + "# Edited\n"}, False, False),
        ({"sitecustomize.py": ""}, False, False),
        ({}, True, False),
    ],
    ids=["same", "edited", "further-file", "shadowed"],
)
def test_an_id_is_named_only_if_it_leads_to_the_same_files(made, tmp_path, shipped, is_shadowed, by_id):
    write(tmp_path / "shipped/001-chat", **shipped)
    if is_shadowed:
        write(tmp_path / "scenarios/001-chat", **{"scenario.toml": SCENARIO + "# Mine\n"})
    copy = made.add(scenario_folder="scenarios/001-chat") / "scenario/001-chat"
    assert named(made.root) == ("001-chat" if by_id else str(copy))


def test_the_original_is_named_if_the_copy_lacks_a_private_file_also_after_a_move(made, tmp_path):
    original = write(tmp_path / "mine/001-chat", **{".env": "A=1"})
    made.add(scenario_folder="mine/001-chat", scenario_digest=snapshot_digest(original))
    assert named(made.root) == str(original)
    assert named(shutil.move(made.root, tmp_path / "nights/first")) == str(original)


def test_a_lost_scenario_is_never_replaced_by_a_shipped_one_with_its_id(made, tmp_path):
    write(tmp_path / "shipped/001-chat")
    copy = made.add(scenario_folder="gone/001-chat") / "scenario/001-chat"
    shutil.rmtree(copy)
    assert named(made.root) == str(copy)
