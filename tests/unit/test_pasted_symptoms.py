"""A symptom is understood as it is meant, or refused with the right spelling. It never misses in silence."""

import pytest

from harness.errors import UsageError
from harness.judge.attempt import judge
from harness.judge.evidence import plain_text
from harness.scenario.checks import find_doubts
from tests.support.evidence import load_text, make_evidence, request, server, traceback_text
from tests.support.scenarios import chat, scenario_text, serve, step, success, table

BUG = traceback_text("ValueError", "bad block", "step")
OTHER_BUG = traceback_text("KeyError", "'good block'", "stop")
STEPS = (
    table("variants.only", vars={"wanted": "200", "codes": [200]}),
    serve(),
    chat(),
    chat(id="many", count=2),
    step(id="job", run="true"),
)


def load(folder, steps=STEPS, **symptom):
    return load_text(
        folder, scenario_text(*steps, table("symptom", **symptom), success("chat.status == 200"))
    )


def verdict(scenario, log):
    evidence = make_evidence(scenario, {"server": server(), "chat": request()}, {"server": log})
    return judge(scenario, evidence).verdict


@pytest.mark.parametrize(
    "symptom",
    [
        *(
            {"exception": text}
            for text in (
                *("ValueError: bad block", "ValueError:", "ValueError()", " ValueError\n", "valueerror"),
                *('raise ValueError("bad block")', "<class 'ValueError'>", "builtins.ValueError", BUG),
                "[rank0]: ValueError: bad block",
            )
        ),
        *(
            {"function": text}
            for text in (
                *("Engine.step", "step()", "in step", "def step(self):", "outer.<locals>.step"),
                *('File "e.py", line 2, in step', "engine/e.py:step", "e.py::Engine::step"),
            )
        ),
        *(
            {"message": text}
            for text in (
                *("ValueError: bad block", " bad block ", "bad block\r\n", "\x1b[31mbad block\x1b[0m", BUG),
                "(Worker pid=7) ERROR 03-04 12:00:01 [core.py:3] ValueError: bad block",
                "[2025-03-04 12:00:01 TP0] bad block",
                *("bad.*block", r"bad\s+block", r"^bad \w+"),
            )
        ),
        {"exception": "ValueError", "message": "ValueError: bad block"},
        {"exception": "ValueError: bad block", "message": "block"},
    ],
    ids=str,
)
def test_a_pasted_traceback_matches_its_bug_and_no_other(tmp_path, symptom):
    scenario = load(tmp_path, (serve(), chat()), **symptom)
    assert verdict(scenario, BUG) == "reproduced"
    assert verdict(scenario, OTHER_BUG) != "reproduced"


@pytest.mark.parametrize(
    ("message", "log", "expected"),
    [
        ("ValueError: bad block", traceback_text("RuntimeError", "ValueError: bad block", "f"), "reproduced"),
        ("ValueError: bad block", traceback_text("KeyError", "bad block", "f"), "passed"),
        ("ValueError: bad block", "ValueError: bad block\n", "other-failure"),
        ("block 1 ", traceback_text("ValueError", "block 1", "f"), "reproduced"),
        ("block 1 ", traceback_text("ValueError", "block 10", "f"), "passed"),
        (r"block \d+ is bad", traceback_text("ValueError", "block 10 is bad", "f"), "reproduced"),
        (r"block \d+ is bad", "ValueError: block 10 is bad\n", "other-failure"),
        (r"regex (\d+ is bad", traceback_text("ValueError", r"regex (\d+ is bad", "f"), "reproduced"),
        ("no layers.*mlp+", traceback_text("ValueError", "no layers.*mlp+", "f"), "reproduced"),
    ],
)
def test_a_message_is_read_in_each_way_that_it_may_be_meant(tmp_path, message, log, expected):
    assert verdict(load(tmp_path, (serve(), chat()), message=message), log) == expected


def test_a_broken_pattern_in_a_message_is_warned_of(tmp_path):
    (doubt,) = find_doubts(load(tmp_path, message=r"block (\d+ is bad"))
    assert "no valid regular expression" in doubt


def test_a_time_within_a_message_stays_as_it_is(tmp_path):
    pattern = load(tmp_path, log="timed out after 00:10:00").document.symptom.log
    assert pattern.search("timed out after 00:10:00")
    assert not pattern.search("timed out after 00:00:05")


def test_a_message_may_quote_another_class(tmp_path):
    symptom = load(tmp_path, exception="RuntimeError", message="ValueError: bad").document.symptom
    assert (symptom.exception, symptom.message) == ("RuntimeError", "ValueError: bad")


@pytest.mark.parametrize(
    ("pattern", "log"),
    [
        *((text, text) for text in ("shape (3,) into (2,)", "[rank0]: f() failed", "a[0] + b", "costs $5")),
        ("[ERROR]", "[ERROR] x"),
        ("shape (3,) .* (2,)$", "shape (3,) into (2,)"),
        ("(?i)F(x) failed", "f(x) failed"),
        ("\x1b[31mbad\x1b[0m block", "\x1b[31mbad\x1b[0m block"),
        (r"\x1b\[31mbad block", "\x1b[31mbad block"),
        ("bad\r\nblock", "bad\r\nblock"),
        (r"\rbad block", "50%\nbad block"),
        ("bad block ", "bad block"),
        ("ERROR 03-04 12:00:01 [core.py:3] bad", "ERROR 05-06 07:08:09 [core.py:3] bad"),
        ("block [0-9] is (bad|lost)", "block 4 is lost"),
        ("(bad) bloc?k", "bad blok"),
    ],
)
def test_a_pattern_matches_the_text_that_it_was_pasted_from(tmp_path, pattern, log):
    understood = load(tmp_path, log=pattern).document.symptom.log
    assert understood.search(plain_text(f"{log}\n"))
    assert not understood.search("INFO Ready: 3 good blocks\n")


@pytest.mark.parametrize(
    ("symptom", "hint"),
    [
        ({"exception": "KeyError|ValueError"}, 'Write exception = "KeyError"'),
        ({"exception": "Value Error"}, 'Write exception = "ValueError"'),
        ({"exception": "ValeuError"}, "Did you mean 'ValueError'?"),
        ({"exception": 'raise KeyError(f"no {name}")'}, 'Write exception = "KeyError"'),
        ({"exception": "KeyError: a", "message": "b"}, 'Write exception = "KeyError"'),
        ({"function": "engine.py"}, "For a file"),
        ({"function": "engine.py:12"}, "For a file"),
        ({"function": "step|stop"}, "use `log`"),
        ({"message": "no {{ model }}"}, "is no template"),
        ({"log": "\bbad"}, r"Write \\b"),
        ({"log": r"\x1b\[\d+mbad"}, "colour code"),
        ({"log": "step( failed"}, r"write '''step\( failed'''"),
    ],
    ids=str,
)
def test_a_text_that_can_never_match_is_refused(tmp_path, symptom, hint):
    with pytest.raises(UsageError, match=f"symptom.{next(iter(symptom))}") as refusal:
        load(tmp_path, **symptom)
    assert hint in str(refusal.value)


@pytest.mark.parametrize(
    ("condition", "hint"),
    [
        ("chat.status != '200'", "write 200 without quotes"),
        ("'499' < chat.status", "write 499 without quotes"),
        ("chat.status not in ['200', none]", "write 200 without quotes"),
        ("chat.status is ne('200')", "write 200 without quotes"),
        ("chat.status != wanted", "write 200 without quotes"),
        ("chat.status | string not in codes", "in quotes"),
        ("chat.status // 100 == '5'", "write 5 without quotes"),
        ("chat.failed == 'True'", "write true without quotes"),
        ("chat.text != 200", "write '200' in quotes"),
        ("500 in chat.text", "write '500' in quotes"),
        ("'5' in chat.status", "`| string`"),
        ("chat.status is search('5..')", "`| string`"),
        ("chat.status.startswith('5')", "`| string`"),
        ("chat.metrics['running'] == '1'", "write 1 without quotes"),
        ("chat.tool_calls != ''", "a list is compared with text"),
        ("chat.events | length == '0'", "write 0 without quotes"),
        ("many.responses | rejectattr('status', 'eq', '200') | list", "write 200 without quotes"),
        ("many.responses | map(attribute='status') | select('in', ['500']) | list", "write 500 without"),
        ("many.responses | map(attribute='status') | list != ['200']", "write 200 without quotes"),
        ("chat.status == 500 and chat.status == 503", "Join them with `or`"),
        ("chat.status == 0", "chat.status is none"),
        ("job.exit_code == -11", "Write 139"),
        ("server.exit_code == 1", "may_fail = true"),
        ("server.exit_code != 0", "may_fail = true"),
    ],
)
def test_a_condition_that_cannot_mean_what_it_says_is_refused(tmp_path, condition, hint):
    with pytest.raises(UsageError, match=r"symptom.when\[0\]") as refusal:
        load(tmp_path, when=[condition])
    assert hint in str(refusal.value)


@pytest.mark.parametrize(
    "condition",
    [
        *("chat.status | string == wanted", "chat.status in [200, '200']", "chat.status == none"),
        *("chat.json.code == '200'", "many.failed == false", "job.log | int > 3", "chat.text[0] == '{'"),
        *("chat.status | default('no') == 'no'", "chat.status == 500 or chat.status == 503"),
    ],
)
def test_a_sound_condition_is_taken(tmp_path, condition):
    assert load(tmp_path, when=[condition]).document.symptom.when[0].source == condition
