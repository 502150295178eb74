"""`repro match` and `repro triage` as a triager calls them, on a toy engine."""

import json
from pathlib import Path

import pytest

from tests.support.scenarios import script_scenario, table
from tests.support.toy_vllm import CONFIG, REPORT, publish_engine

SCRIPT = """A script fails for @someone

vllm 0.9.1 on an A100:

```python
llm = LLM("some/model", seed=1, enable_magic=True)
llm.generate(["Hi"])
```

Traceback (most recent call last):
  File "/env/site-packages/vllm/__init__.py", line 9, in generate
RuntimeError: the magic has run out
"""
OFFLINE = """
class LLM:
    def __init__(self, model, enable_magic=False, **others):
        self.fails = enable_magic and FAULTY

    def generate(self, prompts):
        if self.fails:
            raise RuntimeError("the magic has run out")
        return prompts
"""


@pytest.fixture(scope="module")
def engine(module_project):
    faults = {"0.8.9": "die", "0.9.0": "die-at-start", "0.9.1": "bug", "0.9.2": "bug", "0.9.3": "none"}
    for version, fault in faults.items():
        publish_engine(module_project, version, fault, f"FAULTY = {fault == 'bug'}{OFFLINE}")
    module_project.hub.publish("some/model", {"config.json": json.dumps(CONFIG)})
    return module_project


def ask(project, command, text, *arguments):
    (project.folder / "report.md").write_text(text)
    return project.repro(command, "report.md", *arguments)


def test_a_report_is_taken_to_its_fix_and_is_known_afterwards(engine):
    assert ask(engine, "match", SCRIPT, "--json").code == 1
    outcome = ask(engine, "triage", SCRIPT, "--bisect", "--json")
    found = outcome.json
    assert (outcome.code, found["matches"], found["left_undone"]) == (0, [], [])
    assert [found[name]["verdict"] for name in ("reported", "newest")] == ["reproduced", "passed"]
    comment = found["comment"]
    assert "It no longer shows on ` vllm==0.9.3 `" in comment and "0.9.2" in comment
    assert "was fixed by vllm==0.9.3" in comment and "repro bisect " in comment
    assert "@someone" not in comment.partition("<details>")[0] and "variant.py" in comment
    assert "device was emulated" in comment and str(engine.root) not in comment

    known = ask(engine, "match", SCRIPT, "--json")
    assert known.code == 0
    assert found["draft"]["path"].endswith(known.json["matches"][0]["scenario"])
    assert "may be a duplicate" in ask(engine, "import", SCRIPT).err


def test_a_draft_with_no_symptom_runs_once_and_offers_its_crash(engine):
    path = ask(engine, "import", SCRIPT.partition("Traceback")[0], "--out", "other", "--json").json["path"]
    (cell,) = engine.run(path, "--variant", "emulated").cells
    assert cell["verdict"] == "error"
    assert 'exception = "RuntimeError", message = "the magic has run out"' in cell["reason"]
    assert len(list(Path(cell["path"]).glob("attempts/*"))) == 1


def test_an_engine_that_does_not_start_on_the_reported_release_is_the_drafts_fault(engine):
    path = ask(engine, "import", REPORT.replace("0.9.1", "0.9.0"), "--out", "third", "--json").json["path"]
    (cell,) = engine.run(path, "--variant", "emulated").cells
    assert cell["verdict"] == "error" and "the draft lacks something" in cell["reason"]


def test_a_death_without_a_word_is_not_explained_by_a_line_of_the_log(engine):
    text = REPORT.replace("0.9.1", "0.8.9").partition("Traceback")[0] + "The server dies silently."
    path = ask(engine, "import", text, "--out", "fourth", "--json").json["path"]
    (cell,) = engine.run(path, "--variant", "emulated").cells
    assert cell["verdict"] == "reproduced" and "not server.alive" in cell["reason"]


def test_nothing_is_drafted_or_run_where_it_cannot_be_confined(project):
    project.refuse_namespaces()
    outcome = ask(project, "triage", SCRIPT)
    assert outcome.code == 3 and "only confined" in outcome.err
    assert [path.name for path in project.folder.iterdir()] == ["report.md"]


def test_a_file_that_the_report_lacks_is_named(engine):
    text = REPORT.replace("some/model", "some/model --word-list /etc/mine/authority.txt")
    path = ask(engine, "import", text, "--out", "fourth", "--json").json["path"]
    (cell,) = engine.run(path, "--variant", "emulated").cells
    assert (
        cell["verdict"] == "error" and "lacks a file" in cell["reason"] and "authority.txt" in cell["reason"]
    )


@pytest.mark.parametrize(
    ("said", "doubts", "verdict"),
    [
        ("engine serve: error: --old was removed; use --new", [], "error"),
        ("the weights cannot be loaded", ["It has fewer devices."], "error"),
        ("the weights cannot be loaded", [], "other-failure"),
    ],
)
def test_a_start_that_fails_on_another_release_may_be_the_drafts_fault(project, said, doubts, verdict):
    text = script_scenario(f"echo '{said}'; exit 2", table("variants.v", doubts=doubts))
    assert project.run_text(f"draft = true\n{text}").verdicts == [verdict]
