"""What expressions see of an answer: JSON, or the events of a stream."""

import pytest

from harness.evidence import Response
from harness.evidence.answers import response_fields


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
