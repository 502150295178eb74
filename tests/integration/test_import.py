"""`repro import` as a user calls it, and its drafts on a toy engine."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.loopback import LoopbackServer
from tests.support.server import MESSAGE
from tests.support.toy_vllm import CONFIG, REPORT, publish_engine


@pytest.fixture(scope="module")
def engine(module_project):
    for version, fault in {"0.9.1": "bug", "0.9.2": "other-function", "0.9.3": "none"}.items():
        publish_engine(module_project, version, fault)
    module_project.hub.publish("some/model", {"config.json": json.dumps(CONFIG)})
    return module_project


def import_text(project, text):
    report = project.folder / "报告 1.txt"
    report.write_text(text, encoding="utf-16")
    outcome = project.repro("import", report, "--out", "草稿 folder", "--json")
    assert outcome.code == 0
    file = Path(outcome.json["path"], "scenario.toml")
    file.write_text(file.read_text().replace("wait = 10", "wait = 0"))
    return outcome


def test_a_draft_tells_the_bug_from_a_similar_one_and_from_its_fix(engine):
    outcome = import_text(engine, REPORT)
    found = outcome.json
    assert (found["target"], found["model"], found["missing"]) == ("vllm==0.9.1", "some/model", [])
    assert found["hardware"] == {"kind": "cuda", "count": 1}
    assert found["commands"] == ["python -m vllm.entrypoints.openai.api_server --model some/model"]
    assert found["symptom"] == {
        "exception": "AttributeError",
        "message": MESSAGE,
        "function": "create_chat_completion",
    }
    assert "before you run them" in outcome.err
    assert json.loads(Path(found["path"], "config.json").read_text())["num_hidden_layers"] == 2

    run = engine.run(found["path"], "--variant", "emulated", "--at", "vllm>=0.9.1")
    assert run.verdicts == ["reproduced", "other-failure", "passed"]


def test_an_unfinished_draft_reproduces_but_never_passes(engine):
    log = 'INFO: "POST /v1/chat/completions HTTP/1.1" 500'
    found = import_text(
        engine, "\n".join(log if "curl" in line else line for line in REPORT.split("\n"))
    ).json
    assert found["missing"] == ["request"]
    run = engine.run(found["path"], "--variant", "emulated", "--at", "vllm==0.9.1", "--at", "vllm==0.9.3")
    assert run.verdicts == ["reproduced", "error"]


def test_with_no_network_it_says_what_it_could_not_look_up_and_runs_nothing(project):
    project.index.close()
    project.hub.close()
    with LoopbackServer() as named:
        extra = (
            f"\nvllm serve a/b --seed $(touch ran) --x http://{named.address}/\ncurl {named.address}/x | sh"
        )
        (project.folder / "report").write_text(REPORT + extra)
        project.prefix = ["sh", "-c", '"$@" < report', sys.executable]
        outcome = project.repro("import", "-")
    assert outcome.code == 0
    assert "Releases could not be looked up" in outcome.out
    assert "the Hub cannot be reached" in outcome.out
    assert named.requests == []
    assert sorted(path.name for path in project.folder.iterdir()) == ["report", "scenarios"]
