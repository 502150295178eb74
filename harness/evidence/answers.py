"""What expressions see of an answer, and of a script's result."""

import json

from harness.evidence.messages import message_fields
from harness.evidence.metrics import metric_fields
from harness.evidence.model import Response
from harness.evidence.streams import is_stream, read_stream
from harness.expressions import UNKNOWN, tick

_READ_FROM_TEXT = (
    *("text", "json", "events", "done"),
    *("content", "reasoning", "tool_calls", "finish_reason", "metrics", "samples"),
)


def parse_json(text: str | None) -> dict[str, object]:
    """Give `{"json": data}`, or nothing if the text is not JSON: missing data differs from null."""
    try:
        return {} if text is None else {"json": json.loads(text)}
    except (ValueError, RecursionError):
        return {}


def parse_result(text: str | None) -> dict[str, object]:
    """As `parse_json`. Benchmarks append a line for each run, and several lines give a list."""
    if whole := parse_json(text):
        return whole
    lines = [parse_json(line) for line in (text or "").split("\n") if line.strip()]
    return {"json": [line["json"] for line in lines]} if lines and all(lines) else {}


def response_fields(response: Response, path: str = "") -> dict[str, object]:
    """`path` is the request's. It tells which API has answered."""
    tick()
    fields: dict[str, object] = {
        "status": response.status,
        "timed_out": response.timed_out,
        "left": response.left,
        "cut": response.status is not None and response.problem is not None,
        "failed": (response.status or 0) >= 400 or not (response.is_whole or response.left),
        "seconds": response.seconds,
        "bytes": response.size,
        "truncated": response.truncated,
        "done": False,
    }
    if response.status is None:
        return fields
    fields["text"] = response.text
    if is_stream(response):
        stream = read_stream(response, path)
        fields |= stream.fields
        for key, is_shown in (("cut", stream.break_off), ("failed", stream.break_off or stream.error)):
            if not fields[key]:
                fields[key] = bool(is_shown) or (UNKNOWN if response.truncated else False)
    elif parsed := parse_json(response.text):
        fields |= {**parsed, **message_fields(parsed["json"])}
    else:
        fields |= metric_fields(response)
    if response.truncated:  # What is known of the start of an answer must not pass for the whole of it.
        fields |= dict.fromkeys(_READ_FROM_TEXT, UNKNOWN)
    return fields
