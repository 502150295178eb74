"""Read an answer's text as JSON, or as a stream of server-sent events."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.evidence.messages import carries_output, message_fields
from harness.evidence.metrics import metric_fields
from harness.evidence.model import Response
from harness.expressions import UNKNOWN

_END_MARKER = "[DONE]"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\n|\r|\Z)")  # Not str.splitlines: model output may hold U+2028.
_READ_FROM_TEXT = (
    *("text", "json", "events", "done"),
    *("content", "reasoning", "tool_calls", "finish_reason", "metrics", "samples"),
)


class _Event(NamedTuple):
    data: str
    end: int
    """How many characters of the answer it took to have it."""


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


def response_fields(response: Response) -> dict[str, object]:
    """What expressions see of an answer."""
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
    is_stream = "text/event-stream" in response.content_type or response.text.lstrip().startswith(
        ("data:", "event:")
    )
    fields |= {"text": response.text, **(_stream_fields(response) if is_stream else _body_fields(response))}
    if response.truncated:  # What is known of the start of an answer must not pass for the whole of it.
        fields |= dict.fromkeys(_READ_FROM_TEXT, UNKNOWN)
        if is_stream and not fields["failed"]:
            fields["failed"] = UNKNOWN
    return fields


def _body_fields(response: Response) -> dict[str, object]:
    parsed = parse_json(response.text)
    return {**parsed, **message_fields([*parsed.values()])} if parsed else metric_fields(response)


def _stream_fields(response: Response) -> dict[str, object]:
    received = list(_events(response.text, whole=response.is_whole and not response.truncated))
    events = [
        (parse_json(event.data).get("json", event.data), event.end)
        for event in received
        if event.data != _END_MARKER
    ]
    bodies = [body for body, _ in events]
    fields = {"events": bodies, "done": len(events) < len(received), **message_fields(bodies)}
    if any(map(_is_error, bodies)):
        fields["failed"] = True
    if (end := next((end for body, end in events if carries_output(body)), None)) is not None:
        size = len(response.text[:end].rstrip("\r\n").encode(errors="replace"))
        if (seconds := next((time for total, time in response.arrivals if total >= size), None)) is not None:
            fields["first_token_seconds"] = seconds
    return fields


def _is_error(event: object) -> bool:
    """A stream's status is sent before its work is done, so a failure comes as an event."""
    return isinstance(event, Mapping) and (bool(event.get("error")) or event.get("object") == "error")


def _events(text: str, *, whole: bool) -> Iterator[_Event]:
    lines = []
    for found in _LINE.finditer(text):
        line, ending = found.groups()
        if not ending and not whole:  # The last event counts without its blank line, unless it was cut there.
            return
        if line.startswith("data:"):
            lines.append(line.removeprefix("data:").removeprefix(" "))
        elif not line and lines:
            yield _Event("\n".join(lines), found.end())
            lines = []
