"""Workers, leases, --resume, --shard, ranges and `repro diff`, through the command."""

import pytest

from tests.support.machine import require_namespaces
from tests.support.project import eventually
from tests.support.scenarios import scenario_text, script_scenario, serve, step, success, table

NPU_ROWS = "| {0} 910B3 | OK | 90 40 0 / 0 |\n| 0 | 0000:C{0}:00.0 | 0 0 / 0 3400 / 65536 |\n"


def meeting(folder, count):
    """A command that ends only once so many cells are running it."""
    folder.mkdir()
    return f'mktemp -p {folder}; until [ "$(ls {folder} | wc -l)" -ge {count} ]; do sleep 0.02; done'


def test_cells_with_the_same_port_run_side_by_side_in_one_environment(project):
    require_namespaces()
    project.index.publish("engine==1.0")
    together = step(id="meet", run=meeting(project.root / "met", 2), timeout=60)
    for name in ("a", "b"):
        text = scenario_text(
            table("versions", reported="engine==1.0"),
            serve(f"--name {name}", port=8000),
            together,
            step(id="who", request="/name"),
            success(f"who.json.name == '{name}'"),
        )
        project.scenario(name, text)
    outcome = project.run("scenarios", "-n", "2")
    assert outcome.verdicts == ["passed", "passed"]
    assert outcome.err.count("Installing engine==1.0 (1 packages") - outcome.err.count("packed): done") == 1


def test_no_device_and_no_memory_is_given_out_twice(project):
    """Each cell claims what it was given by making a folder, which fails if another has it."""
    require_namespaces()
    project.program("npu-smi", f"echo '{NPU_ROWS.format(0)}{NPU_ROWS.format(1)}'")
    claim = f"cd {project.root} && mkdir $CLAIM && sleep 0.3 && rmdir $CLAIM"
    for name, count in (("a", 1), ("b", 2), ("c", 1)):
        devices = table("variants.npu", hardware={"kind": "ascend", "count": count})
        command = f"CLAIM=$(echo $ASCEND_RT_VISIBLE_DEVICES | tr , ' '); {claim}"
        project.scenario(name, script_scenario(command, devices))
    for name in ("d", "e"):
        project.scenario(name, script_scenario(f"CLAIM=memory; {claim}", table("environment", memory_gb=1e6)))
    outcome = project.run("scenarios", "-n", "5", "--backend", "venv")
    assert [(cell["verdict"], cell["flaky"]) for cell in outcome.cells] == [("passed", False)] * 5


def test_the_next_environment_is_built_while_a_cell_runs(project):
    for version in ("1.0", "2.0", "3.0"):
        project.index.publish(f"engine=={version}")
    gate = project.root / "gate"
    text = script_scenario(
        f"until [ -e {gate} ]; do sleep 0.02; done", table("versions", applies=["engine!=2.0"])
    )
    process = project.start("run", project.scenario("a", text), "--at", "engine>=1", "--json")
    eventually(lambda: list(project.cache.glob("environments/*/venv/lib/*/site-packages/engine-3.0*")))
    gate.touch()
    assert project.finish(process).verdicts == ["passed", "not-applicable", "passed"]
    assert not any("2.0" in name for name in project.index.downloads)


def test_resume_runs_only_what_is_missing_changed_or_in_error(project):
    project.scenario("a-done", script_scenario("true"))
    project.scenario("b-edited", script_scenario("true"), {"data": "old"})
    project.scenario(
        "c-error", script_scenario("true", table("variants.one", model=str(project.root / "model")))
    )
    project.scenario(
        "d-skipped", script_scenario("true", table("variants.big", hardware={"kind": "cuda", "count": 999}))
    )
    assert project.run("scenarios").verdicts == ["passed", "passed", "error", "skipped"]
    project.scenario("b-edited", script_scenario("true"), {"data": "new"})
    (project.root / "model").mkdir()
    project.scenario("e-new", script_scenario("true"))

    outcome = project.run("scenarios", "--resume", "-n", "2")

    assert [cell["reused"] for cell in outcome.cells] == [True, False, False, True, False]
    assert (outcome.code, len(list(project.results.glob("cells/*/result.json")))) == (0, 7)


def test_a_surprise_runs_once_more_and_a_disagreement_is_flaky(project):
    project.scenario("a-once", script_scenario(f"if mkdir {project.root}/seen; then echo BUG; fi"))
    project.scenario("b-always", script_scenario("echo BUG"))
    project.scenario("c-expected", script_scenario("true"))
    outcome = project.run("scenarios")
    found = [(cell["verdict"], cell["flaky"], len(cell.result["attempts"])) for cell in outcome.cells]
    assert (outcome.code, found) == (
        1,
        [("reproduced", True, 2), ("reproduced", False, 2), ("passed", False, 1)],
    )
    assert "flaky: 1 reproduced, 1 passed" in outcome.err


def test_shards_of_a_range_run_at_once_into_one_folder(project):
    for version in ("1.0", "2.0", "2.5", "3.0"):
        project.index.publish(f"engine=={version}", yanked=version == "2.5")
    folder = project.scenario("a", script_scenario("true"))
    runs = [project.start("run", folder, "--json", "--at", "engine<3", "--shard", f"{n}/2") for n in (1, 2)]
    assert [project.finish(run).cell["target"] for run in runs] == ["engine==1.0", "engine==2.0"]
    assert len(list(project.results.glob("site/cells/*.html"))) == 2


def test_diff_tells_of_a_regression_and_its_likely_cause(project):
    for folder, command in (("old", "true"), ("new", "echo BUG")):
        project.run_text(script_scenario(command), "--results", folder)
    outcome = project.repro("diff", "old", "new", "--json")
    (change,) = outcome.json["changes"]
    assert (outcome.code, change["kind"], change["differences"]) == (1, "regression", ["the scenario"])


@pytest.mark.parametrize(
    "arguments",
    [("diff", "absent", "."), ("run", "scenarios", "--shard", "3/2"), ("run", "scenarios", "--ray", "local")],
)
def test_bad_usage_runs_nothing(project, arguments):
    project.scenario("a", script_scenario("true"))
    assert (project.repro(*arguments).code, project.results.exists()) == (2, False)


def test_bad_usage_stops_git_bisect_and_blames_no_commit(project):
    outcome = project.repro("run", "absent", "--git-bisect")
    assert (outcome.code, "There is no scenario 'absent'" in outcome.err) == (128, True)


def test_resume_runs_again_after_a_change_of_model_recipe_or_file_mode(project):
    project.index.publish("engine==1.0")
    model = project.scenario(
        "a", script_scenario("true", table("variants.one", model="./m")), {"m/config": "1"}
    )
    project.scenario("b", script_scenario("true", table("versions", reported="engine==1.0")))
    program = project.scenario("c", script_scenario("true"), {"go.sh": ""})
    project.scenario("d", script_scenario("true", table("variants.one", model="./m")), {"m/config": "1"})
    project.run("scenarios")
    (model / "m/config").write_text("22")
    project.recipes(table("[recipes]", why="A test.", when=["engine"], env={"V1": "1"}))
    (program / "go.sh").chmod(0o755)

    outcome = project.run("scenarios", "--resume")

    assert [cell["reused"] for cell in outcome.cells] == [False, False, False, True]
