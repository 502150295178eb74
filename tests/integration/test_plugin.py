"""pytest, started in a project that is not this repository."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.support.project import PATIENCE, Outcome
from tests.support.repositories import CRASH, Repository, behaving, engine_files, engine_scenario
from tests.support.scenarios import expecting, script_scenario, table

OUTCOMES = {
    "1-passes": (script_scenario("true"), "passed"),
    "2-known-bug": (script_scenario("echo BUG", expecting("reproduced")), "xfail"),
    "3-regression": (script_scenario("echo BUG"), "failure"),
    "4-unexpected-fix": (script_scenario("true", expecting("reproduced")), "failure"),
    "5-no-devices": (
        script_scenario("true", table("variants.big", hardware={"kind": "cuda", "count": 999})),
        "skip",
    ),
    "6-no-model": (script_scenario("true", table("variants.one", model="./absent")), "error"),
}
MATRIX = script_scenario(
    "true",
    table("versions", reported="vllm==0.9.1 vllm-ascend==0.9.1", matrix=["sglang==0.4.4"]),
    table("variants.real", hardware={"kind": "cuda", "count": 999}),
    table("variants.pretend", hardware={"kind": "ascend", "emulated": True}),
)


def run_pytest(project, *arguments):
    # The entry point has the module's name, so that this loads the plugin once, installed or not.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "harness.plugin",
        "-p",
        "no:hypothesispytest",
        *arguments,
    ]
    done = subprocess.run(
        command, cwd=project.folder, env=project.environ, capture_output=True, text=True, timeout=PATIENCE
    )
    print(done.stdout, done.stderr)
    return Outcome(done.returncode, done.stdout, done.stderr)


def collected(project, *arguments):
    lines = run_pytest(project, "--collect-only", "-q", "--strict-markers", *arguments).out.splitlines()
    return [line.partition("::")[2] for line in lines if "::" in line]


def test_verdicts_become_outcomes_and_results_under_xdist(project):
    for name, (text, _) in OUTCOMES.items():
        project.scenario(name, text, {"test_its_own.py": "import only_in_the_cells_environment"})

    outcome = run_pytest(project, "scenarios", "-n", "2", "--junitxml=junit.xml")

    found = {}
    for case in ElementTree.parse(project.folder / "junit.xml").iter("testcase"):
        marks = [item.get("type", item.tag) for item in case if item.tag != "properties"]
        found[case.get("classname").split(".")[1]] = (marks or ["passed"])[0].removeprefix("pytest.")
    assert (outcome.code, found) == (1, {name: expected for name, (_, expected) in OUTCOMES.items()})
    assert "A regression: expected passed" in outcome.out
    assert "An unexpected fix: expected reproduced" in outcome.out
    results = [json.loads(file.read_bytes()) for file in project.results.glob("cells/*/result.json")]
    assert [item["verdict"] for item in sorted(results, key=lambda item: item["scenario"])] == [
        *("passed", "reproduced", "reproduced", "passed", "skipped", "error")
    ]
    assert len(list(project.results.glob("site/cells/*.html"))) == len(OUTCOMES)
    assert len(project.environments) == 1
    assert list(project.root.glob("pytest-of-*"))
    # The command takes them for its own, and pytest does not take their copies for more scenarios.
    assert project.run("scenarios/1-passes", "--resume").cell["reused"]
    assert len(collected(project)) == len(OUTCOMES)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["-m", "emulated and ascend and vllm_ascend and vllm"], ["pretend[vllm-0.9.1+vllm-ascend-0.9.1]"]),
        (["-m", "cuda", "-k", "1-matrix and sglang-0.4.4"], ["real[sglang-0.4.4]"]),
    ],
)
def test_every_variant_and_target_is_collected_with_no_network(project, arguments, names):
    project.scenario("1-matrix", MATRIX)
    assert collected(project, *arguments) == names
    assert not project.index.requests


def test_a_runner_whose_devices_are_missing_is_not_green(project):
    project.scenario("1-gpu", OUTCOMES["5-no-devices"][0])
    project.scenario("2-cpu", script_scenario("true"))
    outcome = run_pytest(project, "--repro-hardware=cuda", "-q")
    assert (outcome.code, "1 skipped in" in outcome.out) == (1, True)
    assert "No cell ran on a real cuda device" in outcome.out


def test_a_mistake_in_a_scenario_is_a_collection_error_with_no_traceback(project):
    project.scenario("1-typo", script_scenario("true").replace("title", "titel"))
    outcome = run_pytest(project)
    assert (outcome.code, "Did you mean 'title'?" in outcome.out) == (2, True)
    assert "harness/" not in outcome.out


def test_an_unrelated_run_imports_next_to_nothing_and_leaves_foreign_files_alone(project):
    check = """
import sys

def test_modules():
    ours = {name for name in sys.modules if name.startswith(("harness", "pydantic", "rich", "jinja2"))}
    assert ours == {"harness", "harness.plugin", "harness.plugin.closing"}
"""
    project.scenario("another-tools", '[scenario]\nname = "not ours"', {"test_modules.py": check})
    outcome = run_pytest(project, "-q")
    assert (outcome.code, "1 passed" in outcome.out) == (0, True)
    assert not project.results.exists()


def test_a_checkout_that_crashes_is_not_green(project):
    repository = Repository(project.root / "engine")
    repository.commit("Start", engine_files() | behaving(CRASH))
    project.scenario("1-test", engine_scenario())
    outcome = run_pytest(project, "scenarios", f"--repro-at={repository.folder}", "-q")
    assert (outcome.code, "other-failure" in outcome.out) == (1, True)


def test_scenarios_at_any_depth_are_held_to_what_is_expected_and_their_stored_copies_are_not_run(project):
    variants = table("variants.real", hardware={"kind": "cuda", "count": 999}), table("variants.plain")
    project.scenario(
        "../tests/repro/serving/dp/y", script_scenario("echo BUG", expecting("reproduced"), *variants)
    )
    project.scenario("../tests/repro/dist/z", script_scenario("true"))
    assert "1 passed, 1 skipped, 1 xfailed" in run_pytest(project, "-q").out
    gated = run_pytest(project, "-q", "--repro-expect=passed")
    assert (gated.code, "1 failed, 1 passed, 1 skipped" in gated.out) == (1, True)
    assert "1 error" in run_pytest(project, "-q", "--repro-expect=reproduced", "-k", "real").out
