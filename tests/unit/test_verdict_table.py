"""The judge's rules for a run in which nothing failed on our side."""

import pytest

from harness.judge.attempt import judge
from harness.judge.evidence import Response, StepRecord
from harness.judge.verdicts import deciding_attempt, is_surprise
from tests.support.evidence import load_text, make_evidence, request, server, traceback_text
from tests.support.scenarios import SYMPTOM, chat, scenario_text, serve, step, success, table

BUG = traceback_text()
OTHER = traceback_text("KeyError", "'layer'", "load")
HEALTHY = {"server": server(), "chat": request(), "script": StepRecord(started=4, ended=5, exit_code=0)}
DEAD = server(died=2.5, exit_code=1, alive=False)
BY_STATUS = table("symptom", when=["chat.status == 500"])


@pytest.fixture
def judged(tmp_path):
    """Judge a server, a request and a script. Records that are given replace healthy ones; None drops one."""

    def run(symptom=SYMPTOM, *, logs=None, keys=None, when="chat.status == 200", early=False, **records):
        keys = keys or {}
        steps = (
            serve(**keys.get("server", {})),
            chat(**keys.get("chat", {})),
            step(id="script", run="true", **keys.get("script", {})),
        )
        scenario = load_text(tmp_path, scenario_text(*steps, symptom, success(when)))
        records = {name: record for name, record in (HEALTHY | records).items() if record}
        return judge(scenario, make_evidence(scenario, records, logs, stopped_early=early))

    return run


def test_a_healthy_run_passes_with_or_without_a_symptom(judged):
    assert judged().verdict == judged("").verdict == "passed"


def test_the_symptom_wins_over_success_in_any_log(judged):
    judgement = judged(logs={"server": "", "script": f"one\ntwo\n{BUG}"})
    assert judgement.verdict == "reproduced"
    assert (judgement.sighting.step, judgement.sighting.line) == ("script", 3)


def test_an_absent_symptom_never_holds(judged):
    assert judged("", logs={"server": BUG}, chat=request(500)).verdict == "other-failure"


@pytest.mark.parametrize(
    "log",
    [
        "",
        traceback_text(exception="KeyError"),
        traceback_text(exception="MyAttributeError"),
        traceback_text(message="'Engine' object has no attribute 'tokenizer'"),
        traceback_text(function="create_chat_completion_stream"),
        traceback_text(function="other") + traceback_text(message="other"),
    ],
    ids=["none", "class", "longer class", "message", "function", "keys spread over two"],
)
def test_a_near_miss_is_another_failure(judged, log):
    assert judged(logs={"server": log}, chat=request(500)).verdict == "other-failure"


@pytest.mark.parametrize(
    "log",
    [
        traceback_text(function="other"),
        BUG.splitlines()[-1],
        BUG.replace("object has", "object\nINFO tick\nhas"),
        BUG.replace("'Engine' object", "\\'Engine\\' Object"),
        BUG.replace("AttributeError: ", "AttributeErrorINFO another process\n: "),
        "".join(one + other for one, other in zip(BUG.splitlines(True), OTHER.splitlines(True), strict=True)),
        "".join(OTHER.splitlines(True)[:3]) + "INFO idle\n" * 500 + BUG,
    ],
    ids=[
        "another function",
        "no frames",
        "wrapped",
        "escaped",
        "torn",
        "interleaved",
        "after an unfinished one",
    ],
)
def test_a_near_match_is_never_a_pass(judged, log):
    judgement = judged(logs={"server": log})
    assert judgement.verdict == "other-failure"
    assert "A near match of the symptom is at line" in judgement.reason


@pytest.mark.parametrize(
    ("symptom", "log", "verdict"),
    [
        (SYMPTOM, OTHER + traceback_text(exception="TypeError"), "passed"),
        (SYMPTOM, traceback_text(message="another"), "passed"),
        (SYMPTOM + "when = ['chat.status == 500']", BUG, "passed"),
        (SYMPTOM + "when = ['chat.json.error.code == 500']", BUG, "other-failure"),
        (table("symptom", exception="KeyError", function="step"), OTHER, "passed"),
        (
            table("symptom", exception="KeyError", function="load"),
            OTHER.splitlines(True)[0] + OTHER,
            "other-failure",
        ),
        (table("symptom", exception="KeyError"), "KeyError: 1\n", "other-failure"),
        (table("symptom", exception="KeyError"), "INFO we no longer raise KeyError\n", "passed"),
        (table("symptom", message="too long"), "WARNING the prompt is too long\n", "passed"),
        (table("symptom", message="too long"), "on_error=KeyError\nWARNING it is too long\n", "passed"),
        (table("symptom", exception="KeyError"), "WARNING skipped after KeyError: 1\n", "passed"),
        (table("symptom", exception="KeyError", message="raise error"), OTHER, "other-failure"),
        (table("symptom", message="too long"), "ValueError: too long\n", "other-failure"),
    ],
)
def test_what_is_near_depends_on_the_symptoms_keys(judged, symptom, log, verdict):
    assert judged(symptom, logs={"server": log}).verdict == verdict


@pytest.mark.parametrize(
    "symptom", [{"log": "^ERROR: NaN$"}, {"when": ["server.log is search('^ERROR: NaN$')"]}]
)
def test_a_carriage_return_ends_a_line(judged, symptom):
    assert (
        judged(table("symptom", **symptom), logs={"server": "a\n\r50%\rERROR: NaN\r60%"}).verdict
        == "reproduced"
    )
    assert (
        judged(table("symptom", **symptom), logs={"server": "a\n\r50% ERROR: NaN\r60%"}).verdict == "passed"
    )


def test_a_traceback_is_found_behind_any_progress_bar(judged):
    log = BUG.replace("AttributeError", "\rDownloading 45%AttributeError")
    assert judged(logs={"server": log}).verdict == "reproduced"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('data: {"error": {"code": 500}}\n\ndata: [DONE]\n\n', "an error event"),
        ("event: error\ndata: overloaded\n\ndata: [DONE]\n\n", "an error event"),
        ('data: {"type": "response.failed"}\n\n', "an error event"),
        ('data: {"choices": [{"finish_reason": "error"}]}\n\ndata: [DONE]\n\n', "an error event"),
        ('data: {"n": 1}\n\n{"error": "dead"}\n\ndata: [DONE]\n\n', "an error event"),
        ('data: {"n": 1}\n\n', "its end marker never came"),
    ],
)
def test_a_stream_that_failed_is_no_whole_answer(judged, text, said):
    judgement = judged(chat=request(text=text))
    assert (judgement.verdict, said in judgement.reason) == ("other-failure", True)


def test_a_symptom_that_no_log_could_show_is_an_error(judged):
    assert judged(keys={"server": {"helper": True}, "script": {"helper": True}}).verdict == "error"


def test_a_check_cannot_read_a_log_that_is_too_large_to_hold(judged, monkeypatch):
    monkeypatch.setattr("harness.judge.fields.LARGEST_WHOLE_LOG", 10)
    judgement = judged(when="'a' in server.log", logs={"server": "a" * 11})
    assert (judgement.verdict, "Use the symptom's key `log`" in judgement.reason) == ("error", True)


def test_a_traceback_in_the_log_of_a_helper_is_not_the_symptom(judged):
    assert judged(logs={"script": BUG}, keys={"script": {"helper": True}}).verdict == "passed"


@pytest.mark.parametrize(
    ("log", "status", "verdict"),
    [
        (f"{BUG}shutting down\n", 500, "reproduced"),
        (BUG, 500, "other-failure"),
        ("shutting down\n", 500, "other-failure"),
        (f"{BUG}shutting down\n", 400, "other-failure"),
    ],
)
def test_every_key_of_the_symptom_must_hold(judged, log, status, verdict):
    symptom = f'{SYMPTOM}log = "^shutting down$"\nwhen = ["chat.status == 500"]'
    assert judged(symptom, logs={"server": log}, chat=request(status)).verdict == verdict


def test_a_symptom_of_conditions_alone_needs_that_no_server_died(judged):
    assert judged(BY_STATUS, chat=request(500)).verdict == "reproduced"
    assert judged(BY_STATUS, chat=request(500), server=DEAD).verdict == "other-failure"
    allowed = {"server": {"may_fail": True}}
    assert judged(BY_STATUS, chat=request(500), server=DEAD, keys=allowed).verdict == "reproduced"


def test_a_symptom_in_a_log_holds_although_the_server_died(judged):
    assert judged(logs={"server": BUG}, server=DEAD, chat=None, script=None).verdict == "reproduced"


@pytest.mark.parametrize("record", [None, StepRecord(started=2)], ids=["never ran", "cut short"])
@pytest.mark.parametrize("condition", ["chat.status != 200", "not chat.done", "chat.json is undefined"])
def test_a_step_without_an_end_cannot_satisfy_a_symptom(judged, condition, record):
    assert judged(table("symptom", when=[condition]), chat=record).verdict == "other-failure"


MISHAPS = [
    ("server", server(died=4, exit_code=0, alive=False), "exited with code 0"),
    ("server", server(alive=False), "no longer answers"),
    ("server", server(ready=False, alive=False, timed_out=True), "was not ready within 1800 s"),
    ("chat", request(None, problem="ConnectionResetError"), "got no answer (ConnectionResetError)"),
    ("chat", request(200, timed_out=True), "got no whole answer within 300 s"),
    ("chat", request(200, problem="IncompleteRead"), "broke off"),
    ("script", StepRecord(started=4, ended=5, exit_code=2), "exited with code 2"),
    ("script", StepRecord(started=4, ended=5, timed_out=True), "did not end within 1800 s"),
    ("script", StepRecord(started=4), "was cut short"),
    ("script", None, "never ran"),
]


@pytest.mark.parametrize(("name", "record", "reason"), MISHAPS)
def test_a_step_that_fails_without_leave_spoils_a_pass(judged, name, record, reason):
    judgement = judged(when="true", **{name: record})
    assert judgement.verdict == "other-failure"
    assert reason in judgement.reason
    assert judged(when="true", keys={name: {"may_fail": True}}, **{name: record}).verdict == "passed"


def test_an_error_status_is_an_answer(judged):
    assert judged(when="chat.status == 400", chat=request(400)).verdict == "passed"


def test_one_unanswered_request_among_many_spoils_a_pass(judged):
    responses = [Response(status=200), Response(status=None, problem="reset"), Response(status=200)]
    record = StepRecord(started=2, ended=3, responses=responses)
    judgement = judged(when="chat.responses", keys={"chat": {"count": 3}}, chat=record)
    assert judgement.verdict == "other-failure"
    assert judgement.reason.startswith("1 of the 3 requests")


@pytest.mark.parametrize(
    ("text", "reason"), [('{"n": 1}', "does not hold (chat.json.n is 1)"), ("{}", "cannot be decided")]
)
def test_success_that_is_false_or_unknown_is_no_pass(judged, text, reason):
    judgement = judged(when="chat.json.n != 1", chat=request(text=text))
    assert judgement.verdict == "other-failure"
    assert reason in judgement.reason


@pytest.mark.parametrize(
    "condition",
    ["'bad' not in server.log", "'bad' not in server['log']", "'bad' not in [server][0].log"],
)
def test_a_log_is_read_however_a_condition_spells_it(judged, condition):
    assert judged(when=condition, logs={"server": "good"}).verdict == "passed"
    assert judged(when=condition, logs={"server": "\x1b[31mb\x1b[0mad"}).verdict == "other-failure"


def test_the_reason_names_the_earliest_failure_and_its_traceback(judged):
    logs = {"server": traceback_text("KeyError", "'x'")}
    judgement = judged(server=DEAD, chat=request(None, problem="reset"), logs=logs)
    assert judgement.reason.startswith("The server 'server' exited with code 1. First traceback: KeyError")


def test_a_cell_stopped_for_a_symptom_that_is_not_there_says_nothing_about_the_engine(judged):
    assert judged(early=True).verdict == "error"


@pytest.mark.parametrize(
    ("verdicts", "deciding"),
    [
        (["passed", "passed"], "passed"),
        (["passed", "error"], "error"),
        (["error", "other-failure", "passed"], "other-failure"),
        (["other-failure", "error", "reproduced"], "reproduced"),
    ],
)
def test_the_strongest_attempt_decides(verdicts, deciding):
    assert verdicts[deciding_attempt(verdicts)] == deciding


def test_only_a_verdict_about_the_engine_can_be_a_surprise():
    verdicts = ("not-applicable", "skipped", "error", "reproduced", "passed", "other-failure")
    assert [item for item in verdicts if is_surprise(item, "passed")] == ["reproduced", "other-failure"]
    assert not is_surprise("reproduced", None)
