"""Read a stream of server-sent events. Parsed events are twenty times as large, so none is kept."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.evidence.messages import Message, carries_output
from harness.evidence.model import Response
from harness.expressions import LazyList, tick

_END_MARKER = "[DONE]"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_stop")
# An API that marks its end is known by its path, or else by its events.
_PATHS_WITH_AN_END = re.compile(r"/v1/(chat/completions|completions|responses|messages)/?(\?|$)")
_KEYS_WITH_AN_END = ("choices", "meta_info")  # OpenAI's, and SGLang's own /generate.
_FIRST_EVENTS = ("response.created", "message_start")
_LINE = re.compile(r"([^\r\n]*)(\r\n|\n|\r|\Z)")  # Not str.splitlines: model output may hold U+2028.


class _Event(NamedTuple):
    name: str
    data: str
    end: int
    """How many characters of the answer it took to have it."""


@dataclass
class Stream:
    fields: dict[str, object]
    error: str | None = None
    """The first error event."""
    break_off: str | None = None
    """How the text shows that it is not all, although the server ended it in good order."""


def is_stream(response: Response) -> bool:
    starts_like_one = response.text[:1000].lstrip().startswith(("data:", "event:"))
    return "text/event-stream" in response.content_type or starts_like_one


def read_stream(response: Response, path: str = "", *, with_message: bool = True) -> Stream:
    stream, message = Stream({"events": LazyList(lambda: _bodies(response))}), Message()
    done, end_is_due, first_output = False, bool(_PATHS_WITH_AN_END.search(path)), None
    for event in _events(response):
        if event is None:
            stream.break_off = "it ends within an event"
            continue
        body = _parsed(event.data)
        table = body if isinstance(body, dict) else {}
        done = done or event.data == _END_MARKER or table.get("type") in _LAST_EVENTS
        end_is_due = end_is_due or table.get("type") in _FIRST_EVENTS
        end_is_due = end_is_due or any(key in table for key in _KEYS_WITH_AN_END)
        if with_message:
            message.add(body)
        if stream.error is None and (event.name == "error" or _is_error(table)):
            stream.error = event.data[:200] or "with no data"
        if first_output is None and carries_output(body):
            first_output = event.end
    if end_is_due and not done and (response.status or 0) < 400:
        stream.break_off = stream.break_off or "its end marker never came"
    if not response.is_whole or response.truncated:
        stream.break_off = None
    stream.fields |= {"done": done, **message.fields()}
    if first_output is not None:
        size = len(response.text[:first_output].rstrip("\r\n").encode(errors="replace"))
        if (seconds := next((time for total, time in response.arrivals if total >= size), None)) is not None:
            stream.fields["first_token_seconds"] = seconds
    return stream


def _is_error(event: Mapping[str, object]) -> bool:
    """A stream's status is sent before its work is done, so a failure comes as an event."""
    kinds = (event.get("object"), event.get("type"))
    return bool(event.get("error")) or "error" in kinds or "response.failed" in kinds


def _parsed(data: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data


def _events(response: Response, start: int = 0) -> Iterator[_Event | None]:
    """The last is None if it is unfinished. One that is plainly whole counts without its blank line."""
    name, lines = "", []
    for found in _LINE.finditer(response.text, start):
        line, ending = found.groups()
        if line.startswith("data:"):
            lines.append(line.removeprefix("data:").removeprefix(" "))
        elif line.startswith("event:"):
            name = line.removeprefix("event:").strip()
        elif not line and ending:
            tick()
            if lines:
                yield _Event(name, "\n".join(lines), found.end())
            name, lines = "", []
        if not ending:
            data = "\n".join(lines)
            looks_whole = data == _END_MARKER or _parsed(data) is not data or (lines and not line)
            if looks_whole and response.is_whole and not response.truncated:
                yield _Event(name, data, found.end())
            elif lines or name or (line and "data:".startswith(line)):
                yield None
            return


def _bodies(response: Response) -> Iterator[object]:
    start = 0
    for event in filter(None, _events(response)):
        if event.data != _END_MARKER:
            body = _parsed(event.data)
            yield _Table(response, start) if isinstance(body, dict) else body
        start = event.end


class _Table(Mapping[str, object]):
    """An event's JSON object, which is parsed from the answer each time it is read."""

    __slots__ = ("_response", "_start")

    def __init__(self, response: Response, start: int) -> None:
        self._response = response
        self._start = start

    def _read(self) -> dict[str, object]:
        return dict(json.loads(next(filter(None, _events(self._response, self._start))).data))

    def __getitem__(self, key: str) -> object:
        return self._read()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())
