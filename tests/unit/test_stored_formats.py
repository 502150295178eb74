"""One sample of each stored format, which every later release must open whole. The samples never change."""

import datetime
import json

from harness.environment.lock import Lock
from harness.judge.attempt import judge
from harness.judge.evidence import load_evidence
from harness.loading import load_scenario
from harness.results.reading import read_results
from harness.scenario.format import Hardware
from harness.scenario.launch import Launch
from harness.scenario.planning import Facts, installed_among, make_plan
from harness.scenario.snapshot import snapshot_digest
from tests.support import DATA
from tests.support.evidence import versions

FORMATS = DATA / "formats"
RESULT = FORMATS / "result-1"


def assert_nothing_is_lost(stored, loaded):
    """A later release may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_nothing_is_lost(value, loaded[key])
    elif isinstance(stored, list):
        for pair in zip(stored, loaded, strict=True):
            assert_nothing_is_lost(*pair)
    else:
        assert stored == loaded


def test_a_scenario_with_every_key_is_planned_as_written():
    scenario = load_scenario(FORMATS / "scenario-1/900-every-key")
    environment = scenario.environment("emulated")
    assert (environment.add, environment.as_of) == (["dep<3", "tool==1"], datetime.date(2024, 3, 1))
    facts = Facts(installed_among(versions(engine="1.0")), lambda name: f"/sources/{name}", "/model")
    server, proxy, load, raw, bench, wait = make_plan(scenario, "emulated", facts).steps
    assert server.command == "engine serve /model --port 9000 --small"
    assert (server.ready, server.timeout, server.devices) == ("/ready", 60, [1])
    assert server.env == {"LEVEL": "variant", "THREADS": "2", "ROLE": "decode"}
    assert (proxy.command, proxy.ready, proxy.helper) == ("proxy 8000 9000", None, True)
    assert (load.port, load.count, load.concurrency) == (9000, 4, 2)
    assert json.loads(load.payload) == {"prompt": "你好", "stop": None}
    assert (raw.port, raw.body, raw.may_fail) == (8000, "body.json", True)
    assert (bench.command, bench.result) == ("python /sources/engine/bench.py", "result.json")
    assert wait.seconds == 0.5


def test_a_lock_keeps_its_text_and_its_digest():
    text = (FORMATS / "lock-1.txt").read_text()
    lock = Lock.parse(text)
    assert (lock.text(), lock.digest) == (text, "86c654c85fae")
    assert [package.build_env for package in lock.packages] == [None, {"BUILD_DEVICE": "empty"}]


def test_a_result_folder_opens_whole_and_is_judged_the_same_again():
    reading = read_results([RESULT])
    assert reading.left_out == []
    result = reading.results[0].result
    assert_nothing_is_lost(json.loads((RESULT / "result.json").read_bytes()), result.model_dump(mode="json"))
    assert Lock.parse((RESULT / "lock.txt").read_text()).digest == result.lock.digest
    scenario = load_scenario(RESULT / "scenario" / result.scenario)
    assert snapshot_digest(scenario.folder) == result.scenario_digest
    evidence = load_evidence(RESULT / "attempts/1")
    stored = json.loads((RESULT / "attempts/1/evidence.json").read_bytes())
    assert_nothing_is_lost(stored, evidence.model_dump(mode="json"))
    judgement = judge(scenario, evidence)
    assert (judgement.verdict, judgement.sighting) == ("reproduced", result.deciding.sighting)


def test_a_scenario_of_a_slowdown_is_planned_as_written():
    scenario = load_scenario(FORMATS / "scenario-1/901-beyond-crashes")
    assert scenario.variants["emulated"].says == ("<think>", "Yes", ",", " yes")
    slowdown = scenario.document.slowdown
    assert (str(slowdown), slowdown.better) == (
        "load.latency.p99 is over 25% worse than on vllm==0.9.1",
        "higher",
    )
    facts = Facts(installed_among({}), str, "/model", launches={"vllm": Launch("vllm serve", "--small")})
    server, load, size, stop, bench = make_plan(scenario, "emulated", facts).steps
    assert server.command == "vllm serve /model --port 8000 --small --mine"
    assert (load.background, load.leave_after) == (True, 2.5)
    assert (size.kind, size.server, stop.kind, stop.server, stop.timeout) == (
        "memory",
        "server",
        "stop",
        "server",
        5,
    )
    assert bench.command == "vllm bench latency --small"


def test_hardware_is_stored_without_a_profile_unless_it_names_one_and_any_name_is_read():
    assert set(Hardware(kind="cuda", emulated=True).model_dump()) == {
        "kind",
        "count",
        "memory_gb",
        "emulated",
    }
    stored = Hardware(kind="cuda", emulated=True, profile="of-a-later-release").model_dump_json()
    assert Hardware.model_validate_json(stored).profile == "of-a-later-release"
