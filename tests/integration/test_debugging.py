"""`--debug` and `--hold` of `repro run`."""

import subprocess

import pytest

from tests.support.project import eventually
from tests.support.scenarios import chat_scenario, scenario_text, script_scenario, step, success, table

WORKERS = """
import logging, multiprocessing, sys, threading

def divide(rank):
    secret = 1000 + rank
    try:
        {}["harmless"]
    except KeyError:
        logging.exception("Not the symptom")
    raise ValueError("bad rank")

def wrapped(rank):
    try:
        divide(rank)
    except ValueError as error:
        raise RuntimeError("The worker failed") from error

def pause(rank):
    answer = 41
    breakpoint()
    answer += 1
    print("answer", answer)

if __name__ == "__main__":
    way, target = sys.argv[1], globals()[sys.argv[2]]
    kind = threading.Thread if way == "thread" else multiprocessing.get_context(way).Process
    workers = [kind(target=target, args=[7]) for _ in range(1 if target is pause else 2)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
"""


def workers(project, arguments, **keys):
    symptom = table("symptom", exception="ValueError", message="bad rank", function="divide")
    run = step(id="script", run=f"PYTHONPATH=. python workers.py {arguments}", **keys)
    text = scenario_text(run, symptom, success("'answer 43' in script.log"))
    return project.scenario("900-test", text, {"workers.py": WORKERS})


def typing(project, lines, *arguments):
    return project.finish(project.start("run", "--json", *arguments, stdin=subprocess.PIPE), lines)


@pytest.mark.parametrize("arguments", ["spawn divide", "fork wrapped", "thread divide"])
def test_it_stops_once_at_the_symptom_in_the_frame_that_raised_it(module_project, arguments):
    outcome = typing(
        module_project, "p secret + 1\nc\np 'twice'\n", workers(module_project, arguments), "--debug"
    )
    assert ("\n1008\n" in outcome.err, outcome.err.count("stopped at"), "twice" in outcome.err) == (
        True,
        1,
        False,
    )
    assert (outcome.cell["verdict"], outcome.cell.result["debugged"]) == ("reproduced", True)


def test_a_breakpoint_in_a_worker_can_be_stepped_and_the_steps_time_stands_still(project):
    scenario = workers(project, "spawn pause", timeout=6)
    lines = "p __import__('time').sleep(7)\nanswer = 42\nnext\np answer * 2\nquit\n"
    debugged = typing(project, lines, scenario, "--debug")
    assert ("\n86\n" in debugged.err, debugged.verdicts) == (True, ["passed"])

    plain = project.run(scenario).cell
    assert (plain["verdict"], "Pass --debug" in plain["reason"]) == ("error", True)
    assert plain.lock == debugged.cell.lock


def test_a_failure_with_no_stop_is_told_and_set_trace_stops_too(project):
    assert "did not stop" in project.run_text(script_scenario("echo BUG"), "--debug").err
    scenario = project.scenario("901", script_scenario("python -c 'x = 6; import pdb; pdb.set_trace(); x'"))
    assert "\n42\n" in typing(project, "p x * 7\n", scenario, "--debug").err


def test_with_no_input_the_cell_runs_to_its_end(module_project):
    outcome = module_project.run(workers(module_project, "fork divide"), "--debug")
    assert outcome.verdicts == ["reproduced"]


def test_a_failed_cells_server_answers_in_its_shell_and_a_pass_opens_none(project):
    ask = "import urllib.request as u; print('health', u.urlopen('http://127.0.0.1:8000/health').status)"
    lines = f'python -c "{ask}"\nexit 5\n'
    held = typing(project, "c\n" + lines, project.scenario("1", chat_scenario("bug")), "--hold", "--debug")
    assert ("health 200" in held.err, held.verdicts) == (True, ["reproduced"])
    passed = typing(project, lines, project.scenario("2", chat_scenario()), "--hold")
    assert ("health 200" in passed.err, passed.code) == (False, 0)


def test_an_interruption_in_the_debugger_leaves_nothing(project):
    process = project.start("run", workers(project, "fork divide"), "--debug", stdin=subprocess.PIPE)
    eventually(lambda: "stopped at" in process.stdout.readline())
    process.terminate()
    assert process.wait() == 130
    assert not list(project.cache.glob("work/cell-*"))
