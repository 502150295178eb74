"""What the model said in an answer of the OpenAI API, the same whether it was streamed or not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def message_fields(bodies: Sequence[object]) -> dict[str, object]:
    """`bodies` are a stream's events, or the one JSON body. With no first choice in any, there is nothing."""
    choices = [choice for body in bodies for choice in _tables(body, "choices") if not choice.get("index")]
    if not choices:
        return {}
    parts = [_table(choice, "delta") or _table(choice, "message") for choice in choices]
    reasons = [choice["finish_reason"] for choice in choices if choice.get("finish_reason") is not None]
    return {
        "content": _joined(choices, "text") + _joined(parts, "content"),
        "reasoning": _joined(parts, "reasoning_content") or _joined(parts, "reasoning"),
        "tool_calls": _tool_calls(choices),
        "finish_reason": reasons[-1] if reasons else None,
    }


def carries_output(body: object) -> bool:
    """Whether an event has any of the model's text. An event that only names the role has none."""
    fields = message_fields([body])
    native = isinstance(body, Mapping) and body.get("text")  # SGLang's and vLLM's own /generate.
    return bool(native or any(fields.get(key) for key in ("content", "reasoning", "tool_calls")))


def _tool_calls(choices: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """The deltas of one call share an index. Whole calls stand alone, whatever index they carry."""
    deltas: dict[str, list[Mapping[str, Any]]] = {}
    whole = []
    for choice in choices:
        for call in _tables(choice.get("delta"), "tool_calls"):
            deltas.setdefault(str(call.get("index")), []).append(_table(call, "function"))
        whole += [[_table(call, "function")] for call in _tables(choice.get("message"), "tool_calls")]
    return [
        {"name": _joined(pieces, "name"), "arguments": _joined(pieces, "arguments")}
        for pieces in (*deltas.values(), *whole)
    ]


def _joined(parts: Sequence[Mapping[str, Any]], key: str) -> str:
    return "".join(part[key] for part in parts if isinstance(part.get(key), str))


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return value if isinstance(value := parent.get(key), Mapping) else {}


def _tables(parent: object, key: str) -> Iterator[Mapping[str, Any]]:
    items = parent.get(key) if isinstance(parent, Mapping) else None
    return (item for item in (items if isinstance(items, list) else ()) if isinstance(item, Mapping))
