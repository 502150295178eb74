"""What the driver does with each kind of step, and what it writes down."""

import resource

import pytest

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

HOUR = 3600
ANSWERED = success("chat.status == 200")

# Each passes only if the driver did what its name says.
PASSING = {
    "neighbouring-servers-start-together": scenario_text(
        serve("--name a --meets b", id="a"),
        serve("--name b --meets a", id="b", ready=False),
        step(id="last", request="/who"),
        step(id="named", request="/who?q=你 好", to="a"),
        success(
            "last.json.name == 'b' and named.json.name == 'a'",
            "named.json.path == '/who?q=%E4%BD%A0%20%E5%A5%BD'",
            "a.alive and b.alive and ports.a != ports.b",
        ),
    ),
    "requests-are-sent-at-once": scenario_text(
        serve("--together 4"),
        chat(count=8, concurrency=4),
        success("chat.responses | map(attribute='status') | list == [200] * 8"),
    ),
    "streams-are-parsed": scenario_text(
        serve(),
        chat(json={"stream": True}),
        success("chat.done", "chat.events | map(attribute='choices.0.delta.content') | join == 'Apple'"),
    ),
    "bodies-and-headers-arrive-as-written": scenario_text(
        serve(),
        step(id="file", request="/echo", body="body.txt", headers={"x-token": "t{{ 1 + 1 }}"}),
        step(id="typed", request="/echo", json={"stop": "{{ none }}", "n": "{{ 2 }}"}),
        success(
            "file.json.body == '{ not json' and file.json.headers['X-Token'] == 't2'",
            """typed.json.body == '{"stop": null, "n": 2}'""",
        ),
    ),
    "a-failed-step-is-evidence-and-the-next-runs": scenario_text(
        step(id="fails", run="echo one >/dev/stderr; echo two >/dev/stdout; exit 7", may_fail=True),
        step(id="slow", run=f"sleep {HOUR}", timeout=0.1, may_fail=True),
        step(id="left_out", run="false", if_="installed('engine')"),
        step(id="next", run="echo '{\"score\": 3}' > new.json", result="new.json"),
        success(
            "fails.exit_code == 7 and fails.log == 'one\\ntwo\\n'", "slow.timed_out", "next.json.score == 3"
        ),
    ),
    "an-older-file-is-not-the-result": scenario_text(
        step(id="script", run="true", result="old.json"), success("script.json is undefined")
    ),
    "variables-merge-in-order": scenario_text(
        table("environment", env={"A": "scenario", "B": "scenario", "C": "scenario"}),
        table("variants.only", environment={"env": {"B": "variant", "C": "variant"}}),
        step(id="script", run="echo $A $B $C", env={"C": "step"}),
        success("script.log == 'scenario variant step\\n'"),
    ),
    "a-step-sees-its-own-devices": scenario_text(
        table("variants.emulated", hardware={"kind": "cuda", "count": 3, "emulated": True}),
        step(id="every", run="printf $CUDA_VISIBLE_DEVICES"),
        step(id="some", run="printf $CUDA_VISIBLE_DEVICES", devices=[2, 0]),
        success("every.log == '0,1,2'", "some.log == '2,0'"),
    ),
    "teardown-is-not-evidence": script_scenario(
        "(trap 'echo BUG' TERM HUP INT EXIT; sleep 3600 & wait) & echo started"
    ),
}

# A wait of an hour must end early, or the test hangs.
FAILING = {
    "unanswered-request": (
        scenario_text(serve("hang"), chat(timeout=0.2), success("chat.timed_out")),
        "other-failure",
        "got no whole answer within 0.2 s",
    ),
    "cut-stream": (
        scenario_text(serve("cut-stream"), chat(json={"stream": True}), ANSWERED),
        "other-failure",
        "an answer that broke off",
    ),
    "server-never-ready": (
        scenario_text(serve("never-ready", timeout=0.3), chat(), ANSWERED),
        "other-failure",
        "was not ready within 0.3 s",
    ),
    "server-quits-with-0-during-a-wait": (
        scenario_text(serve("quit"), chat(), step(wait=HOUR), ANSWERED),
        "other-failure",
        "'server' exited with code 0",
    ),
    "server-dies-during-a-script": (
        scenario_text(serve("die"), chat(may_fail=True), step(run=f"sleep {HOUR}"), ANSWERED),
        "other-failure",
        "'server' exited with code 1",
    ),
    "neighbour-dies-during-start-up": (
        scenario_text(serve("never-ready"), serve("die-at-start", id="second"), chat(), ANSWERED),
        "other-failure",
        "'second' exited with code 1 before it was ready",
    ),
    "symptom-during-start-up": (chat_scenario("bug-at-start"), "reproduced", "no attribute 'config'"),
    "symptom-during-a-request": (
        scenario_text(serve("bug-then-hang"), chat(timeout=HOUR), SYMPTOM, ANSWERED),
        "reproduced",
        "no attribute 'config'",
    ),
    "symptom-on-an-unfinished-line": (script_scenario(f"printf BUG; sleep {HOUR}"), "reproduced", "BUG"),
    "exit-137-is-no-memory-kill": (script_scenario("kill -9 $$"), "other-failure", "exited with code 137"),
    "result-too-large-to-keep": (
        scenario_text(
            step(id="script", run="head -c 17000000 /dev/zero > large", result="large"),
            success("script.json"),
        ),
        "error",
        "The result of 'script' is over 16 MB",
    ),
}
FILES = {"body.txt": "{ not json", "old.json": "{}"}


def test_steps_run_as_written(project):
    cells = project.run_each(PASSING, FILES)
    assert {name: cell["verdict"] for name, cell in cells.items()} == dict.fromkeys(PASSING, "passed")


def test_trouble_ends_the_cell_and_is_named(project):
    cells = project.run_each(
        {name: text + expecting(verdict) for name, (text, verdict, _) in FAILING.items()}
    )
    for name, (_, verdict, reason) in FAILING.items():
        assert cells[name]["verdict"] == verdict, name
        assert reason in cells[name]["reason"], name


CROWD = scenario_text(
    step(id="server", serve="ulimit -n $(ulimit -Hn); exec python server.py {{ port }} --together 50"),
    chat(count=50, concurrency=50, timeout=HOUR),
    step(id="limit", run="ulimit -n"),
    table("symptom", when=["none in chat.responses | map(attribute='status') | list"]),
    success("limit.log == '64\\n'"),
)


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 256, reason="too few files may be open")
def test_a_low_limit_on_open_files_is_lifted_for_requests_and_kept_for_steps(project):
    project.prefix = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh"]
    assert project.run_text(CROWD).verdicts == ["passed"]


def test_running_out_of_connections_is_not_held_against_the_server(project):
    project.prefix = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    cell = project.run_text(CROWD).cell
    assert cell["verdict"] == "error"
    assert "Too many open files" in cell["reason"]
