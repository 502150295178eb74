"""Order, shards, ranges, and what --resume takes for done."""

from types import SimpleNamespace

import pytest
from packaging.version import Version

from harness.errors import UsageError
from harness.loading import load_scenario
from harness.results.model import LockFacts
from harness.results.reading import read_results
from harness.run.cell import Cell
from harness.run.resume import EarlierResults
from harness.run.schedule import measures_speed, run_order
from harness.run.selection import expand_target, take_shard
from harness.scenario.format import Hardware
from harness.scenario.versions import Target
from tests.support.made_results import MadeResults
from tests.support.scenarios import scenario_text, script_scenario, step, success, table


@pytest.fixture
def scenario(tmp_path):
    def make(name, text):
        (folder := tmp_path / name).mkdir()
        (folder / "scenario.toml").write_text(text)
        return load_scenario(folder)

    return make


@pytest.fixture
def cells(scenario):
    """Three scenarios at three releases. The second adds a package, and so has environments of its own."""
    extras = {"1-a": [], "2-b": ["extra"], "3-c": []}
    made = [
        scenario(name, script_scenario("true", table("environment", add=extras[name]))) for name in extras
    ]
    return [Cell(one, "default", Target.parse(f"engine=={number}")) for one in made for number in (1, 2, 3)]


def test_cells_of_one_environment_run_one_after_the_other(cells):
    assert run_order(cells) == [0, 6, 1, 7, 2, 8, 3, 4, 5]


@pytest.mark.parametrize("total", [1, 2, 4, 9, 12])
def test_shards_are_even_and_hold_each_cell_once(cells, total):
    shards = [take_shard(cells, number, total) for number in range(1, total + 1)]
    assert sorted(str(cell) for shard in shards for cell in shard) == sorted(map(str, cells))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_a_shard_keeps_a_target_together_whatever_the_order_of_scenarios(cells):
    assert {str(cell.target) for cell in take_shard(cells[::-1], 2, 3)} == {"engine==2"}


@pytest.mark.parametrize(
    ("keys", "condition", "timed"),
    [
        ({}, "a.exit_code == 0", False),
        ({}, "a.seconds < 2", True),
        ({"result": "r.json"}, "a.json.rate > 9", True),
    ],
)
def test_which_scenarios_no_build_may_disturb(scenario, keys, condition, timed):
    text = scenario_text(step(id="a", run="true", **keys), success(condition))
    assert measures_speed(scenario("1-a", text)) is timed


class StubIndex:
    def releases(self, name):
        versions = {"engine": ["0.6", "0.7", "0.8rc1", "0.8", "0.8.1", "0.9"], "plugin": ["1", "2"]}[name]
        return [SimpleNamespace(version=Version(text), yanked=text == "0.8.1") for text in versions]


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("engine>=0.7,<0.9", ["engine==0.7", "engine==0.8rc1", "engine==0.8"]),
        ("engine >= 0.9", ["engine==0.9"]),
        ("engine[all]==0.7.*", ["engine[all]==0.7"]),
        ("plugin>0 engine==0.8.1", ["engine==0.8.1 plugin==1", "engine==0.8.1 plugin==2"]),
        ("engine==latest", ["engine==latest"]),
    ],
)
def test_a_range_is_its_releases_without_yanked_ones(text, targets):
    assert list(map(str, expand_target(text, StubIndex()))) == targets


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("engine>1", "from 0.6 to 0.9"),
        ("engine>=x", "not a range"),
        ("", "empty"),
        ("engine", "not a pinned"),
    ],
)
def test_a_range_with_no_release_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        expand_target(text, StubIndex())


def earlier_and_newest(root, *verdicts):
    made = MadeResults(root)
    first = read_results([made.add()]).results[0].result
    for verdict in verdicts:
        made.add(verdict=verdict, lock=first.lock, backend="venv")
    return EarlierResults(read_results([root]).results), first


@pytest.mark.parametrize(
    "change",
    [
        {"scenario_digest": "other"},
        {"lock": LockFacts(digest="other", python="3.11", as_of=None)},
        {"emulator": "other"},
        {"profile": "h100"},
        {"hardware": Hardware(kind="cuda", count=2, emulated=True)},
        {"device_model": "NVIDIA H100"},
        {"backend": "docker"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_result_is_reused_only_under_the_same_conditions(tmp_path, change):
    earlier, result = earlier_and_newest(tmp_path)
    assert earlier.find(result, 1).result == result
    assert earlier.find(result.model_copy(update=change), 1) is None


def test_a_result_is_not_reused_after_an_error_nor_for_more_attempts(tmp_path):
    earlier, result = earlier_and_newest(tmp_path / "error", "error")
    assert earlier.find(result, 1) is None
    earlier, result = earlier_and_newest(tmp_path / "sound")
    assert earlier.find(result, 2) is None
