"""What the command prints, stores and exits with, for good input and bad."""

import pytest

from tests.support.scenarios import chat_scenario, script_scenario, table

KEYS = {"scenario", "variant", "target", "verdict", "expected", "surprise", "reason", "emulated", "seconds"}


def test_json_is_one_document_whatever_the_steps_print(project):
    project.index.publish("engine==1.0")
    outcome = project.run_text(script_scenario("echo '{\"a\": 1}'; echo BUG >&2"), "--at", "engine==1.0")
    assert set(outcome.cell) >= {*KEYS, "path"}
    assert (outcome.cell["surprise"], outcome.code) == (True, 1)
    assert {key: outcome.cell.result[key] for key in KEYS} == {key: outcome.cell[key] for key in KEYS}
    stored = {str(path.relative_to(outcome.cell.folder)) for path in outcome.cell.folder.rglob("*.*")}
    assert stored == {
        "result.json",
        "lock.txt",
        "attempts/1/evidence.json",
        "attempts/1/script.log",
        "attempts/2/evidence.json",  # A surprise is run a second time.
        "attempts/2/script.log",
        "scenario/900-test/scenario.toml",
    }


def test_a_run_by_number_prints_plain_lines_the_traceback_and_the_matrix(project):
    project.scenario("900-chat", chat_scenario("bug", table("versions", affected=["*"])))
    outcome = project.repro("run", "900")
    assert outcome.code == 0
    assert "reproduced" in outcome.out
    assert "in create_chat_completion\n" in outcome.out
    assert "server: starting\n" in outcome.err
    assert not {"\x1b", "\r"} & set(outcome.out + outcome.err)
    assert "900-chat" in (project.results / "site/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["900-god"], "Did you mean '900-good'?"),
        (["900", "--at", "engine==1.5"], "engine has no release 1.5. Nearest on the index: 1.0 and 2.0."),
        (["900", "--at", "enigne==1.0"], "has no package 'enigne'"),
        (["900", "--at", "engine=1"], "--at: 'engine=1' is not"),
        (["900", "--variant", "defualt"], "Did you mean 'default'?"),
        (["900", "--as-of", "01/02/2024"], "YYYY-MM-DD"),
        (["900", "901"], "901-typo/scenario.toml: steps[0].timout: unknown key. Did you mean 'timeout'?"),
        (["900", "902", "--matrix"], "902-future/scenario.toml: versions.matrix: engine has no release 3.0"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2_before_any_install(project, arguments, message):
    project.index.publish("engine==1.0")
    project.index.publish("engine==2.0")
    good = script_scenario("true", table("versions", reported="engine==1.0"))
    project.scenario("900-good", good)
    project.scenario("901-typo", good.replace("run =", "timout = 1\nrun ="))
    project.scenario("902-future", good.replace("reported =", 'matrix = ["engine==3.0"]\nreported ='))
    outcome = project.run(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert (project.environments, project.index.downloads) == ([], [])


def test_an_index_out_of_reach_is_an_error_and_not_a_missing_release(project):
    project.index.close()
    outcome = project.run_text(script_scenario("true"), "--at", "engine==1.0")
    assert (outcome.cell["verdict"], outcome.code) == ("error", 3)
    assert f"The package index at {project.index.address} cannot be reached" in outcome.cell["reason"]


def test_check_and_list_name_a_broken_scenario_and_go_on(project):
    project.scenario("900-broken", "format = 1\n")
    project.scenario("901-good", script_scenario("true"))
    checked = project.repro("check", "scenarios")
    assert (checked.code, checked.out) == (2, "901-good: ok\n")
    assert "900-broken/scenario.toml: title: this key is required" in checked.err
    listed = project.repro("list", "scenarios", "--json")
    assert (listed.code, [item["id"] for item in listed.json["scenarios"]]) == (2, ["901-good"])
