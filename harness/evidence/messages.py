"""What the model said in an answer of the OpenAI API, the same whether it was streamed or not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from io import StringIO
from typing import Any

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
