"""`repro reduce`, with the toy server and with small scripts."""

import json
import tomllib
from pathlib import Path

from harness.api import load_results
from tests.support import REPOSITORY
from tests.support.project import eventually
from tests.support.scenarios import SYMPTOM, chat, scenario_text, script_scenario, step, success, table

MESSAGES = [{"role": "user", "content": "Hi"}]
NEEDS_B = 'case "$*" in *--b*) echo BUG; exit 1;; esac'


def picky(project, flags, needs, *parts):
    server = step(id="server", serve=f"exec python picky_server.py {{{{ port }}}} {flags}")
    files = {
        "picky_server.py": (REPOSITORY / "tests/support/picky_server.py").read_text(),
        "needs.json": json.dumps(needs),
    }
    return project.scenario("900-test", scenario_text(server, *parts), files)


def script(project, code, flags="--a --b --c", *parts):
    return project.scenario("900-test", script_scenario(f"sh e {flags}", *parts), {"e": code})


def reduce(project, *arguments):
    return project.repro("reduce", "900", "--out", "out", "--json", *arguments)


def written(outcome):
    return tomllib.loads(Path(outcome.json["path"], "scenario.toml").read_text())


def trials(project):
    return [*project.results.glob(".reductions/*/cells/2*/result.json")]


def test_two_flags_of_15_within_30_runs(project):
    flags = " ".join(f"--flag-{number} {number}" for number in range(15))
    original = picky(
        project,
        flags,
        {"bug": ["--flag-3", "--flag-11"]},
        step(id="models", request="/v1/models"),
        "# The bug needs a request.",
        chat(json={"messages": MESSAGES, "seed": 1, "temperature": 0}),
        table("environment.env", SPARE="1"),
        SYMPTOM,
        success("models.status == 200", "chat.content == 'Apple'"),
    )
    before = (original / "scenario.toml").read_bytes()
    outcome = reduce(project)
    assert (outcome.code, outcome.json["status"]) == (0, "reduced")
    assert outcome.json["runs"] == len(trials(project)) <= 30
    data, folder = written(outcome), Path(outcome.json["path"])
    assert data["steps"][0]["serve"].endswith("{{ port }} --flag-3 3 --flag-11 11")
    assert [item.get("json") for item in data["steps"]] == [None, {"messages": MESSAGES}]
    assert (data["success"]["when"], "environment" in data) == (["chat.content == 'Apple'"], False)
    assert "# The bug needs a request." in (folder / "scenario.toml").read_text()
    assert (folder.name, (original / "scenario.toml").read_bytes()) == ("901-test-reduced", before)
    assert project.run(folder, "--expect", "reproduced").verdicts == ["reproduced"]
    assert [result.scenario for result in load_results(project.results)] == [folder.name]


def test_a_refusal_for_another_reason_does_not_count_and_a_fixed_release_still_passes(project):
    for version, is_fixed in ((1, False), (2, True)):
        project.index.publish(f"engine=={version}", files={"engine.py": f"FIXED = {is_fixed}"})
    picky(
        project,
        "--spare --on",
        {"bug": [], "refuses": True, "healthy": ["--on"]},
        chat(json={"messages": MESSAGES}),
        table("versions", reported="engine==2"),
        table("symptom", when=["chat.status == 400"]),
        success("chat.status == 200"),
    )
    outcome = reduce(project, "--at", "engine==1")
    assert (outcome.code, outcome.json["passes_on"]) == (0, "engine==2")
    assert [item["name"] for item in outcome.json["removed"]] == ["--spare"]
    kept = {item["name"]: item["reason"] for item in outcome.json["kept"]}
    assert "on engine==2 is other-failure" in kept["--on"]
    assert "another error" in kept["messages"]
    versions = {"reported": "engine==1", "matrix": ["engine==2"], "affected": ["engine==1"]}
    assert written(outcome)["versions"] == versions


def test_nothing_is_written_unless_the_original_reproduces(project):
    folder = script(project, NEEDS_B, "--a")
    outcome = reduce(project)
    assert (outcome.code, "not shown to reproduce" in outcome.err) == (3, True)
    assert not (project.folder / "out").exists()
    inside = project.repro("reduce", "900", "--out", folder / "small")
    assert (inside.code, "within a scenario" in inside.err) == (2, True)


def test_it_writes_the_best_so_far_and_resumes_after_a_kill(project):
    gate, waiting = project.root / "gate", project.root / "waiting"
    script(project, f"if [ -e {gate} ]; then touch {waiting}; sleep 600; fi; {NEEDS_B}")
    first = reduce(project, "--max-runs", "3")
    assert (first.code, first.json["status"]) == (3, "out-of-runs")
    assert written(first)["steps"][0]["run"] == "sh e --b --c"
    gate.touch()
    process = project.start("reduce", "900", "--out", "out")
    eventually(waiting.exists)
    process.kill()
    project.finish(process)
    gate.unlink()
    last = reduce(project)
    assert (last.code, last.json["reused"], written(last)["steps"][0]["run"]) == (0, 3, "sh e --b")
    digests = [json.loads(file.read_bytes())["scenario_digest"] for file in trials(project)]
    assert len(digests) == len(set(digests))
    assert written(first)["steps"][0]["run"] == "sh e --b --c"


def test_a_candidate_gets_its_attempts_and_stops_at_the_first_that_reproduces(project):
    log = project.root / "runs"
    every_other = f'echo "[$*]" >> {log}; [ $(grep -cF "[$*]" {log}) = 2 ] || exit 0; {NEEDS_B}'
    script(project, every_other, "--a --b")
    outcome = reduce(project, "--attempts", "3")
    assert (written(outcome)["steps"][0]["run"], written(outcome)["attempts"]) == ("sh e --b", 3)
    assert log.read_text().splitlines() == ["[--a --b]"] * 2 + ["[]"] * 3 + ["[--b]"] * 2


def test_an_error_is_no_proof_but_the_guard_of_an_unfinished_draft_is_no_error(project):
    steps = (
        step(id="check", helper=True, run='[ -n "$OURS" ]', if_="true"),
        step(id="script", run="sh e --b"),
        step(id="unfinished_draft", helper=True, run="exit 1", if_="true"),
    )
    checks = (
        table("environment.env", OURS="1"),
        table("symptom", log="^BUG"),
        success("script.exit_code == 0"),
    )
    project.scenario("900-test", scenario_text(*steps, *checks), {"e": NEEDS_B})
    outcome = reduce(project)
    assert (outcome.code, outcome.json["status"]) == (3, "undecided")
    assert ["The helper 'check'" in error for error in outcome.json["errors"]] == [True]
    kept = {item["name"]: item["reason"] for item in outcome.json["kept"]}
    assert (kept["OURS=1"].startswith("undecided"), kept["--b"].startswith("undecided")) == (True, False)
    assert len(written(outcome)["steps"]) == 3


def test_a_draft_is_reduced_whatever_its_gaps_and_though_it_needs_a_flag_to_start(project):
    text = "draft = true\n" + script_scenario("sh e --a --b --c", table("variants.v", gaps=["No request."]))
    start = 'case "$*" in *--c*) ;; *) echo "error: argument --c is required"; exit 2;; esac'
    project.scenario("900-test", text, {"e": f"{start}; {NEEDS_B}"})
    outcome = reduce(project)
    assert (outcome.code, outcome.json["status"], outcome.json["errors"]) == (0, "reduced", [])
    assert [item["name"] for item in outcome.json["kept"] if item["kind"] == "flag"] == ["--b", "--c"]
    assert "gaps" not in written(outcome)["variants"]["v"]
