"""Read an answer's text as JSON, or as a stream of server-sent events."""

import json
import re

from harness.evidence.model import Response

_END_MARKER = "[DONE]"
_LINE_END = re.compile(r"\r\n|\n|\r")  # Not str.splitlines: model output may hold U+2028.


def parse_json(text: str | None) -> dict[str, object]:
    """Give `{"json": data}`, or nothing if the text is not JSON: missing data differs from null."""
    try:
        return {} if text is None else {"json": json.loads(text)}
    except (ValueError, RecursionError):
        return {}


def response_fields(response: Response) -> dict[str, object]:
    """What expressions see of an answer."""
    fields: dict[str, object] = {
        "status": response.status,
        "timed_out": response.timed_out,
        "seconds": response.seconds,
        "done": False,
    }
    if response.status is None:
        return fields
    fields |= {"text": response.text, **parse_json(response.text)}
    if "text/event-stream" in response.content_type or response.text.lstrip().startswith(("data:", "event:")):
        data = _event_data(response.text, whole=response.is_whole)
        fields["done"] = _END_MARKER in data
        fields["events"] = [parse_json(item).get("json", item) for item in data if item != _END_MARKER]
    return fields


def _event_data(text: str, *, whole: bool) -> list[str]:
    events, lines = [], []
    received = _LINE_END.split(text)
    # The last event counts without its blank line, unless the stream was cut there.
    for line in [*received, ""] if whole else received[:-1]:
        if line.startswith("data:"):
            lines.append(line.removeprefix("data:").removeprefix(" "))
        elif not line and lines:
            events.append("\n".join(lines))
            lines = []
    return events
