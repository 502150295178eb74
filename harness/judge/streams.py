"""Read an answer of the OpenAI API, whether it was streamed or not."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any, NamedTuple

from harness.judge.evidence import Response
from harness.patience import tick
from harness.scenario.expressions.data import LazyList

# What the model said in an answer of the OpenAI API, the same whether it was streamed or not.

_PART_KEYS = ("content", "reasoning_content", "reasoning")
_CALL_KEYS = ("name", "arguments")


class Message:
    """The first choice, gathered from a stream's events or from the one JSON body."""

    def __init__(self) -> None:
        self._texts: dict[str, StringIO] = defaultdict(StringIO)
        self._deltas: dict[str, dict[str, StringIO]] = defaultdict(lambda: defaultdict(StringIO))
        self._whole_calls: list[dict[str, StringIO]] = []
        self._finish_reason: object = None
        self._has_choice = False

    def add(self, body: object) -> None:
        for choice in _tables(body, "choices"):
            if choice.get("index"):
                continue
            self._has_choice = True
            _append(self._texts, choice, ("text",))
            _append(self._texts, _table(choice, "delta") or _table(choice, "message"), _PART_KEYS)
            if choice.get("finish_reason") is not None:
                self._finish_reason = choice["finish_reason"]
            # The deltas of one call share an index. Whole calls stand alone, whatever index they carry.
            for call in _tables(choice.get("delta"), "tool_calls"):
                _append(self._deltas[str(call.get("index"))], _table(call, "function"), _CALL_KEYS)
            for call in _tables(choice.get("message"), "tool_calls"):
                self._whole_calls.append(defaultdict(StringIO))
                _append(self._whole_calls[-1], _table(call, "function"), _CALL_KEYS)

    def fields(self) -> dict[str, object]:
        """With no first choice, there is nothing."""
        if not self._has_choice:
            return {}
        texts = {key: self._texts[key].getvalue() for key in ("text", *_PART_KEYS)}
        calls = (*self._deltas.values(), *self._whole_calls)
        return {
            "content": texts["text"] + texts["content"],
            "reasoning": texts["reasoning_content"] or texts["reasoning"],
            "tool_calls": [{key: call[key].getvalue() for key in _CALL_KEYS} for call in calls],
            "finish_reason": self._finish_reason,
        }


def message_fields(body: object) -> dict[str, object]:
    message = Message()
    message.add(body)
    return message.fields()


def carries_output(body: object) -> bool:
    """Whether an event has any of the model's text. An event that only names the role has none."""
    fields = message_fields(body)
    native = isinstance(body, Mapping) and body.get("text")  # SGLang's and vLLM's own /generate.
    return bool(native or any(fields.get(key) for key in ("content", "reasoning", "tool_calls")))


def _append(texts: dict[str, StringIO], part: Mapping[str, Any], keys: Sequence[str]) -> None:
    for key in keys:
        if isinstance(part.get(key), str):
            texts[key].write(part[key])


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _tables(parent: object, key: str) -> Iterator[Mapping[str, Any]]:
    items = parent.get(key) if isinstance(parent, dict) else None
    return (item for item in (items if isinstance(items, list) else ()) if isinstance(item, dict))


# Read a stream of server-sent events. Parsed events are twenty times as large, so none is kept.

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
class EventStream:
    fields: dict[str, object]
    error: str | None = None
    """The first error event."""
    break_off: str | None = None
    """How the text shows that it is not all, although the server ended it in good order."""


def is_stream(response: Response) -> bool:
    starts_like_one = response.text[:1000].lstrip().startswith(("data:", "event:"))
    return "text/event-stream" in response.content_type or starts_like_one


def read_stream(response: Response, path: str = "", *, with_message: bool = True) -> EventStream:
    stream, message = EventStream({"events": LazyList(lambda: _bodies(response))}), Message()
    done, end_is_due, first_output = False, bool(_PATHS_WITH_AN_END.search(path)), None
    for event in _events(response):
        if event is None:
            stream.break_off = "it ends within an event"
            continue
        body = _parsed(event.data)
        table = body if isinstance(body, dict) else {}
        done = done or event.data.strip() == _END_MARKER or table.get("type") in _LAST_EVENTS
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


def _is_error(event: object) -> bool:
    """A stream's status is sent before its work is done, so a failure comes as an event."""
    if not isinstance(event, dict):
        return False
    reasons = (choice.get("finish_reason") for choice in _tables(event, "choices"))
    kinds = (event.get("object"), event.get("type"), *reasons)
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
        elif line.startswith("{") and not lines and _is_error(_parsed(line)):
            lines.append(line)  # An error handler that does not know of the stream writes plain JSON.
        elif line.startswith("event:"):
            name = line.removeprefix("event:").strip()
        elif not line and ending:
            tick()
            if lines:
                yield _Event(name, "\n".join(lines), found.end())
            name, lines = "", []
        if not ending:
            data = "\n".join(lines)
            looks_whole = data.strip() == _END_MARKER or _parsed(data) is not data or (lines and not line)
            if looks_whole and response.is_whole and not response.truncated:
                yield _Event(name, data, found.end())
            elif lines or name or (line and "data:".startswith(line)):
                yield None
            return


def _bodies(response: Response) -> Iterator[object]:
    start = 0
    for event in filter(None, _events(response)):
        if event.data.strip() != _END_MARKER:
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
