"""`--expect`, `--var` and `--env` of `repro run`."""

import shlex

import pytest

from tests.support.scenarios import expecting, scenario_text, script_scenario, step, success, table

TUNABLE = scenario_text(
    table("versions", affected=["*"]),
    table("variants.one", vars={"size": 2, "word": "BUG"}),
    step(id="script", run='echo {{ word }}; echo "{{ size * 2 }} $MODE $API_TOKEN"', env={"MODE": "own"}),
    table("symptom", log="^BUG"),
    success("script.exit_code == 0"),
)


def test_every_cell_must_give_what_is_expected_also_when_it_is_resumed(project):
    bug = project.scenario("1-bug", script_scenario("echo BUG", expecting("reproduced")))
    well = project.scenario("2-well", script_scenario("true"))
    absent = table("variants.big", hardware={"kind": "cuda", "count": 999})
    skipped = project.scenario("3-skipped", script_scenario("true", absent))

    surprise = project.run(bug, well, "--expect", "passed")
    assert (surprise.code, [cell["surprise"] for cell in surprise.cells]) == (1, [True, False])
    resumed = project.run(bug, "--resume")
    assert (resumed.code, resumed.cell["reused"], resumed.cell["expected"]) == (0, True, "reproduced")
    assert project.run(well, "--resume", "--no-confirm", "--expect", "reproduced").code == 1
    assert project.run(bug, "--expect", "reproduced").code == 0
    assert (project.run(well, skipped).code, project.run(well, skipped, "--expect", "passed").code) == (0, 3)


def test_a_change_reaches_the_steps_is_recorded_and_has_a_row_of_its_own(project):
    project.run_text(TUNABLE)
    (project.folder / "before").mkdir()
    project.run("900", "--results", "before")
    changes = shlex.split(
        "--var size=4 --var word=12 --env 'MODE={{ x }} a=b' --env API_TOKEN=hunter2hunter2"
    )

    outcome = project.run("900", "--resume", *changes)

    cell = outcome.cell
    assert (outcome.code, cell["verdict"], cell["expected"], cell["reused"]) == (0, "passed", None, False)
    assert cell.log() == f"12\n8 {{{{ x }}}} a=b {'*' * 14}\n"
    assert (cell.result["vars"], cell.result["env"]["MODE"]) == ({"size": 4, "word": "12"}, "{{ x }} a=b")
    assert not [
        file for file in project.results.rglob("*.*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]
    own, tried = project.repro("report", "--format", "json").json["cells"]
    assert (own["verdict"], own["changes"], tried["verdict"]) == ("reproduced", None, "passed")
    assert "--var size=4" in tried["changes"]
    assert project.repro("diff", "before", "reports").code == 0
    assert project.run("900", "--resume").verdicts == ["reproduced"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--var", "sise=4"], "Did you mean 'size'?"),
        (["--var", "size=big"], "Give a number"),
        (["--var", "size=inf"], "JSON cannot hold"),
        (["--env", "MODE"], "Write it as NAME=VALUE"),
        (["--expect", "pased"], "passed"),
        (["--debug", "-n", "2"], "Leave out -n"),
    ],
    ids=str,
)
def test_a_change_that_cannot_be_meant_is_refused(module_project, arguments, message):
    outcome = module_project.run_text(TUNABLE, *arguments)
    assert (outcome.code, message in outcome.err, module_project.environments) == (2, True, [])
