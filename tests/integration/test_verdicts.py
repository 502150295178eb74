"""Each verdict, from a scenario's file to the command's output."""

from tests.support.scenarios import (
    SYMPTOM,
    chat,
    chat_scenario,
    expecting,
    scenario_text,
    script_scenario,
    serve,
    step,
    success,
    table,
)

EMULATED = table("variants.emulated", hardware={"kind": "cuda", "emulated": True})
LACK = "python -c 'from repro_emulator.journal import lacks; lacks(\"a kernel\")'"


def test_what_the_server_does_decides_the_verdict(project):
    faults = {
        "none": ("passed", "every success check holds"),
        "bug": ("reproduced", "AttributeError: 'Engine' object has no attribute 'config'"),
        "other-message": ("other-failure", "no attribute 'tokenizer'"),
        "other-function": ("other-failure", "(in create_embedding)"),
        "empty": ("other-failure", "`chat.json.choices[0].message.content` does not hold"),
        "die-at-start": ("other-failure", "exited with code 1 before it was ready"),
    }
    cells = project.run_each({name: chat_scenario(name, expecting(faults[name][0])) for name in faults})
    for name, (verdict, reason) in faults.items():
        assert (cells[name]["verdict"], cells[name]["surprise"]) == (verdict, False), name
        assert reason in cells[name]["reason"], name


def test_a_death_that_follows_the_last_answer_is_no_pass(project):
    faults = {"late-bug": "reproduced"} | dict.fromkeys(
        ["late-death", "slow-death", "lost-worker"], "other-failure"
    )
    cells = project.run_each({name: chat_scenario(name, expecting(faults[name])) for name in faults})
    assert {name: cell["verdict"] for name, cell in cells.items()} == faults


def test_a_symptom_that_a_healthy_server_printed_is_told_from_one_that_stopped_it(project):
    faults = ["handled", "bug-at-start", "bug"]
    cells = project.run_each({name: chat_scenario(name, expecting("reproduced")) for name in faults})
    said = {
        name: (
            cell["verdict"],
            "`success` held too" in cell["reason"],
            "was stopped before" in cell["reason"],
        )
        for name, cell in cells.items()
    }
    assert said == {
        "handled": ("reproduced", True, False),
        "bug-at-start": ("reproduced", False, True),
        "bug": ("reproduced", False, False),
    }


def test_a_command_that_never_starts_is_our_error_whatever_the_symptom(project):
    commands = {
        "pyhton x.py": "error",
        "pyhton x.py | cat; exit 1": "error",
        "python absent.py": "error",
        "python -m absent.server": "error",
        "python broken.py": "error",
        "./broken.py": "error",
        "cd absent && python x.py": "error",
        "env A=1 pyhton x.py": "error",
        "bash inner.sh": "error",
        "echo 'unclosed": "error",
        "sh starts_absent.sh": "error",
        "bash goes_on.sh": "error",
        "bash unclosed.sh": "error",
        "absent-smi; source absent/activate; exit 1": "reproduced",
        "probe || true; exit 1": "reproduced",
        "python engine.py": "reproduced",
    }
    files = {
        "broken.py": "def (:\n",
        "inner.sh": "pyhton x.py\n",
        "starts_absent.sh": "python absent.py\n",
        "goes_on.sh": "pyhton x.py\necho done\nexit 1\n",
        "unclosed.sh": "if true; then\n",
        "engine.py": "import os, sys; os.system('absent-compiler'); sys.exit(1)",
    }
    checks = table("symptom", when=["job.exit_code != 0"]), success("job.exit_code == 0")
    for number, command in enumerate(commands):
        text = scenario_text(expecting("reproduced"), step(id="job", run=command), *checks)
        project.scenario(f"{number:02}", text, files)
    cells = sorted(project.run("scenarios").cells, key=lambda cell: cell["scenario"])
    assert dict(zip(commands, (cell["verdict"] for cell in cells), strict=True)) == commands


def test_a_matrix_shows_the_bug_its_fix_and_where_it_does_not_apply(project):
    for version in ("0.9", "1.0", "1.1", "2.0"):
        project.index.publish(f"engine=={version}")
    versions = table(
        "versions",
        reported="engine==1.0",
        matrix=["engine==0.9", "engine==1.1", "engine==2.0"],
        affected=["engine<1.1"],
        applies=["engine>=1"],
        broken=["engine>=2"],
    )
    script = "import engine; exit({'1.0': 'BUG', '1.1': 0, '2.0': 'something else'}[engine.VERSION])"
    outcome = project.run_text(script_scenario(f'python -c "{script}"', versions), "--matrix")
    assert {cell["target"]: (cell["verdict"], cell["expected"]) for cell in outcome.cells} == {
        "engine==0.9": ("not-applicable", None),
        "engine==1.0": ("reproduced", "reproduced"),
        "engine==1.1": ("passed", "passed"),
        "engine==2.0": ("other-failure", "other-failure"),
    }
    assert outcome.code == 0
    assert not [name for name in project.index.downloads if "0.9" in name]


def test_hardware_that_the_machine_lacks_is_skipped_and_never_emulated_on_demand(project):
    real = table("variants.real", hardware={"kind": "cuda", "count": 1024})
    folder = project.scenario("both", script_scenario("true", real, EMULATED))
    demanded = project.run(folder, "--hardware", "cuda")
    assert (demanded.cell["variant"], demanded.cell["verdict"], demanded.code) == ("real", "skipped", 3)
    assert project.environments == []
    cell = project.run(folder).cell
    assert (cell["variant"], cell["verdict"], cell["emulated"]) == ("emulated", "passed", True)


def test_a_failing_helper_is_an_error_unless_the_symptom_came_first(project):
    helper = step(id="tool", run="echo BUG; exit 4", helper=True)
    proxy = serve("die-at-start", id="proxy", helper=True)
    with_status = SYMPTOM + 'when = ["chat.status == 500"]'
    folders = [
        project.scenario("script", script_scenario("echo BUG", helper)),
        project.scenario("server", chat_scenario("bug", proxy)),
        project.scenario(
            "late", scenario_text(serve("bug"), chat(), helper, with_status, success("chat.status == 200"))
        ),
    ]
    script, server, late = project.run(*folders).cells
    assert (script["verdict"], script["surprise"]) == ("error", False)
    assert "The helper 'tool' exited with code 4" in script["reason"]
    assert server["verdict"] == "error"
    assert "The helper 'proxy' exited with code 1" in server["reason"]
    assert late["verdict"] == "reproduced"


def test_what_the_emulator_lacks_is_an_error_whatever_follows(project):
    sequels = {"success": "true", "symptom": "echo BUG", "hang": "sleep 3600"}
    cells = project.run_each(
        {name: script_scenario(f"{LACK} 2>/dev/null; {then}", EMULATED) for name, then in sequels.items()}
    )
    assert {name: cell["verdict"] for name, cell in cells.items()} == dict.fromkeys(sequels, "error")
    assert all("The emulator lacks a kernel" in cell["reason"] for cell in cells.values())


def test_a_symptom_printed_just_before_a_lack_counts(project):
    command = LACK.replace("; lacks(", '; print("BUG"); lacks(')
    cell = project.run_text(script_scenario(command, EMULATED), "--attempts", "3").cell
    assert [attempt["verdict"] for attempt in cell.result["attempts"]] == ["reproduced"] * 3


def test_an_emulated_result_lists_what_was_stood_in_for(project):
    command = "python -c 'from repro_emulator.journal import stand_in; stand_in(\"a collective\")'"
    result = project.run_text(script_scenario(command, EMULATED)).cell.result
    assert (result["verdict"], result["emulated"], result["stand_ins"]) == ("passed", True, ["a collective"])


def test_one_attempt_that_reproduces_decides_and_each_is_stored(project):
    mark = project.root / "first attempt"
    text = script_scenario(f"if mkdir '{mark}'; then echo fine; else echo BUG; fi", "attempts = 2")
    cell = project.run_text(text).cell
    assert [attempt["verdict"] for attempt in cell.result["attempts"]] == ["passed", "reproduced"]
    assert cell["verdict"] == "reproduced"
    assert cell.log(attempt=1) == "fine\n"
    assert "BUG" in cell.log(attempt=2)
