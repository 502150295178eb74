"""What expressions see of an answer: JSON, or the events of a stream."""

import json

import pytest

from harness.driver import client
from harness.judge.evidence import Response
from harness.judge.fields import load_fields, response_fields
from harness.scenario.expressions.expression import Expression
from harness.scenario.steps import RequestStep, evidence_shape


def fields(text, **more):
    return response_fields(Response(status=200, text=text, **more))


def test_missing_json_differs_from_null():
    assert fields("null")["json"] is None
    assert not {"json", "events"} & set(fields("Internal Server Error"))
    assert "json" not in fields("[" * 100_000)


def test_no_answer_has_no_text():
    seen = response_fields(Response(status=None, timed_out=True))
    assert (seen["status"], seen["timed_out"], seen["done"], seen["failed"]) == (None, True, False, True)
    assert not {"text", "json", "events", "content"} & set(seen)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_events_are_parsed_with_any_line_end(newline):
    text = ': ping\n\nevent: delta\ndata:{"n":\ndata: 1}\n\ndata: plain\n\ndata: [DONE]\n\n'
    seen = fields(text.replace("\n", newline), content_type="text/event-stream; charset=utf-8")
    assert (seen["events"], seen["done"]) == ([{"n": 1}, "plain"], True)


def test_model_output_neither_splits_nor_ends_a_stream():
    seen = fields('data: {"text": "a\u2028[DONE]"}\n\n')
    assert (seen["events"], seen["done"]) == ([{"text": "a\u2028[DONE]"}], False)


def test_the_last_event_needs_no_blank_line_unless_the_stream_was_cut():
    assert fields("data: 1\n\ndata: 23")["events"] == [1, 23]
    assert fields("data: 1\n\ndata: 23", problem="IncompleteRead")["events"] == [1]
    assert fields("data: 1\n\ndata: [DONE]\n", timed_out=True)["done"] is False


TOKEN = 'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'


@pytest.mark.parametrize(
    ("text", "path", "cut"),
    [
        (TOKEN + "data: [DONE]\n\n", "", False),
        (TOKEN + "data: [DONE]", "", False),
        (TOKEN + "data: [DONE] \n\n", "", False),
        (TOKEN + "data: [DONE]\n\n: ping", "", False),
        (TOKEN, "", True),
        (TOKEN + TOKEN[:30], "", True),
        (TOKEN + "data: [DO", "", True),
        ('data: {"text": "a", "meta_info": {}}\n\n', "/generate", True),
        ("", "/v1/chat/completions?a=1", True),
        ('event: a\ndata: {"type": "response.created"}\n\n', "", True),
        ('data: {"type": "response.created"}\n\ndata: {"type": "response.completed"}\n\n', "", False),
        ('data: {"type": "message_start"}\n\ndata: {"type": "message_stop"}\n\n', "/v1/messages", False),
        ('data: {"n": 1}\n\n', "/events", False),
        ('data: {"n": 1}\n', "/events", False),
        ('data: {"n": 1}\n\ndata: {"n"', "/events", True),
        ('data: {"n": 1}\n\nda', "/events", True),
    ],
)
def test_a_stream_that_ends_too_soon_is_cut_and_has_failed(text, path, cut):
    seen = response_fields(Response(status=200, text=text, content_type="text/event-stream"), path)
    assert (seen["cut"], seen["failed"]) == (cut, cut)


def test_a_stream_that_we_left_is_not_cut():
    seen = fields(TOKEN + TOKEN[:30], left=True)
    assert (seen["cut"], seen["failed"], seen["content"]) == (False, False, "a")


@pytest.mark.parametrize(
    "condition",
    [
        "chat.events[0] == {'n': [1]} and chat.events[0] is mapping and chat.events[1:] == [{'n': [2]}]",
        """chat.events | tojson == '[{"n": [1]}, {"n": [2]}]' and '[2]' in chat | tojson""",
        "chat.events | sum(attribute='n', start=[]) == [1, 2] and chat.events | unique | length == 2",
        "chat.events[0] | items == [['n', [1]]] and 'n' in chat.events[0] and '[1]' in chat.events | string",
    ],
)
def test_events_act_as_plain_data(condition):
    chat = fields('data: {"n": [1]}\n\ndata: {"n": [2]}\n\n')
    assert Expression(condition).evaluate({"chat": chat}).holds


def stream(*choices, **more):
    text = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return fields(text, **more)


def call(index, **function):
    return {"delta": {"content": None, "tool_calls": [{"index": index, "function": function}]}}


def test_a_stream_and_a_whole_answer_say_the_same():
    calls = [{"name": "f", "arguments": '{"a": 1}'}, {"name": "g", "arguments": "{}"}]
    whole = {"content": "Hi", "reasoning_content": "Hm", "tool_calls": [{"function": item} for item in calls]}
    wanted = {"content": "Hi", "reasoning": "Hm", "tool_calls": calls, "finish_reason": "stop"}
    streamed = stream(
        {"delta": {"role": "assistant", "reasoning": "Hm"}},
        {"delta": {"content": "H"}, "finish_reason": None},
        {"index": 1, "delta": {"content": "another choice"}},
        {"delta": {"content": "i"}},
        call(0, name="f"),
        call(1, name="g", arguments="{}"),
        call(0, name=None, arguments='{"a":'),
        call(0, name="", arguments=" 1}") | {"finish_reason": "stop"},
    )
    for seen in (streamed, fields(json.dumps({"choices": [{"message": whole, "finish_reason": "stop"}]}))):
        assert {key: seen[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    "text", ['{"error": "no"}', '{"choices": []}', '{"choices": 3}', "[1]", "data: 1\n\n"]
)
def test_an_answer_with_no_choice_has_no_content_rather_than_an_empty_one(text):
    assert "content" not in fields(text)


def test_the_first_token_is_the_first_event_with_text():
    role, text = {"delta": {"role": "assistant", "content": ""}}, {"delta": {"content": "\u00e9"}}
    first, both = (len(stream(*choices)["text"]) for choices in ([role], [role, text]))
    arrivals = [(first, 0.1), (first + 9, 0.2), (both, 0.3), (both + 50, 0.4)]
    assert stream(role, text, text, arrivals=arrivals)["first_token_seconds"] == 0.3
    assert "first_token_seconds" not in stream(role, arrivals=arrivals)


@pytest.mark.parametrize("event", ['{"error": {"message": "no"}}', '{"object": "error"}'])
def test_an_error_event_fails_a_stream_whose_status_is_200(event):
    assert fields(f"data: {event}\n\ndata: [DONE]\n\n")["failed"] is True


PAGE = '# TYPE a:b gauge\na:b{x="1"} 1.5\na:b{x="2"} 2e0\n# TYPE c counter\nc_total 7\n'


def test_metrics_are_summed_over_their_labels():
    assert fields(PAGE)["metrics"] == {"a:b": 3.5, "c_total": 7}
    assert fields(PAGE)["samples"][1] == {"name": "a:b", "labels": {"x": "2"}, "value": 2}


def test_a_metric_keeps_the_name_that_the_page_gives_it():
    assert fields("# TYPE requests counter\nrequests 7\n")["metrics"] == {"requests": 7}


def test_half_a_page_of_metrics_or_a_broken_one_gives_none():
    assert "metrics" not in fields(PAGE, problem="IncompleteRead")
    assert "metrics" not in fields(PAGE + "a{ one two\n")
    assert "metrics" not in fields(PAGE + f"a {'9' * 400}\n")


def test_percentiles_are_those_of_the_requests_that_succeeded():
    good = [fields("{}", seconds=float(seconds)) for seconds in range(101)]
    seen = load_fields([*good, response_fields(Response(status=503, seconds=999))])
    assert (seen["failed"], seen["failed_share"]) == (1, 1 / 102)
    assert seen["latency"] == {"min": 0, "mean": 50, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
    assert load_fields(good[3:4])["latency"]["p99"] == 3
    assert "latency" not in load_fields([response_fields(Response(status=None))])


def test_every_field_is_one_that_repro_check_knows():
    answers = (stream({"text": "a"}, arrivals=[(99, 1)]), fields(PAGE), fields("{}"))
    assert {key for answer in answers for key in answer} | {"stacks"} == set(RequestStep.evidence)
    load, shape = load_fields(answers), evidence_shape(RequestStep(request="/", count=3))
    assert set(load["latency"]) == set(shape["latency"])
    assert set(answers[1]["samples"][0]) == set(shape["responses"][0]["samples"][0])


@pytest.mark.parametrize(("status", "failed"), [(None, False), (200, False), (500, True)])
def test_leaving_does_not_excuse_an_error_status(status, failed):
    assert response_fields(Response(status=status, left=True))["failed"] is failed


def test_an_answer_that_was_not_kept_is_not_left_out_of_a_list():
    answers = [stream({"text": "a"}), fields("{", dropped=1)]
    all_alike = Expression("answers | map(attribute='content') | unique | length == 1")
    outcome = all_alike.evaluate({"answers": answers})
    assert (outcome.holds, outcome.problem) == (None, "item.content was not kept")


def test_the_first_token_is_timed_after_any_number_of_empty_events(monkeypatch):
    exchange = client.Exchange()
    exchange.status = 200
    for number in range(1, 2001):
        exchange.body += stream({"text": "a" if number >= 1000 else ""})["text"].encode()
        with monkeypatch.context() as patch:
            patch.setattr(client.time, "monotonic", lambda number=number: number / 100)
            exchange.note_arrival()
    seen = response_fields(Response(**exchange.record()))
    assert seen["first_token_seconds"] == pytest.approx(10, rel=0.02)
    assert len(exchange.arrivals) < 300


@pytest.mark.parametrize(
    ("body", "truncated"),
    [(b"\xff" * 8, False), (b"\xff" * 10**6, True), (b"\0" * 10**6, True), ("é\n".encode() * 10**5, False)],
    ids=["a little", "not UTF-8", "control bytes", "text"],
)
def test_bytes_that_are_no_text_are_counted_and_few_are_kept(body, truncated):
    exchange = client.Exchange()
    exchange.status, exchange.body = 200, bytearray(body)
    seen = response_fields(Response(**exchange.record()))
    assert (seen["bytes"], seen["truncated"]) == (len(body), truncated)
