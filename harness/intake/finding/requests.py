"""The requests in a report: curl, a client's call in Python, or a bare JSON body."""

import ast
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from harness.intake import marks
from harness.intake.finding.python_code import Code, NotLiteralError

_URL = re.compile(r"(?:https?://)?([^\s/]+?)(?::(\d{1,5}))?(/[\w./-]*)(?:\?\S*)?", re.ASCII)
_API_PATH = re.compile(
    r"(?:/v\d/[\w./-]+|/(?:generate|encode|classify|score|rerank|pooling|(?:de)?tokenize))$", re.ASCII
)
_LOCAL_HOST = re.compile(r"localhost|[\d.]+|\[::1?\]|\ue000\w+\ue001")
_DATA_FLAG = re.compile(r"(?:-d|--data(?:-raw|-binary|-ascii)?|--json)(?:=|$)|-d(?=[{@])")
_BODY_START = re.compile(r'\{\s*+"')
_BODY_KEY = re.compile(r'"(?:messages|prompt|input|text|text_1|documents|input_ids)"\s*+:')
_LOGGED = re.compile(r'"POST (/[\w./-]{1,80}) HTTP/[\d.]+" (\d)', re.ASCII)
_CLIENT_PATHS = {
    "chat.completions.create": "/v1/chat/completions",
    "ChatCompletion.create": "/v1/chat/completions",
    "completions.create": "/v1/completions",
    "Completion.create": "/v1/completions",
    "embeddings.create": "/v1/embeddings",
    "responses.create": "/v1/responses",
    "transcriptions.create": "/v1/audio/transcriptions",
    "translations.create": "/v1/audio/translations",
}
_TEXTS = ("content", "text", "prompt", "input", "url", "image_data")
_STAND_IN = "A road by the sea"
_MOST_REQUESTS = 8
_MOST_BODIES = 200
_LONGEST_BODY = 1_000_000
_DEEPEST_BODY = 40


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any] | None = None
    """None for a GET."""
    port: int | None = None
    whole: bool = True
    """False if the report leaves out part of the body."""
    address: str = field(default="", compare=False)


def find_requests(text: str, curls: Sequence[Sequence[str]], pieces: Sequence[Code]) -> list[Request]:
    found = [*filter(None, map(_from_curl, curls)), *(item for code in pieces for item in _from_code(code))]
    if not any(request.body for request in found):
        bare = [Request(_path_for(body), body) for body in _bare_bodies(text)]
        found = [request for request in found if request.whole or not bare] + bare
    kept = [request for request in found if _is_plain_json(request.body)]
    return [request for index, request in enumerate(kept) if request not in kept[:index]][:_MOST_REQUESTS]


def logged_path(text: str) -> str | None:
    """The path of a POST in the server's log: the first that failed, or else the last."""
    logged = _LOGGED.findall(text)
    return next((path for path, status in logged if status == "5"), logged[-1][0] if logged else None)


def _from_curl(words: Sequence[str]) -> Request | None:
    data, address, form = None, None, dict[str, str]()
    rest = iter(words)
    for word in rest:
        if flag := _DATA_FLAG.match(word):
            data = word[flag.end() :] or next(rest, "")
        elif word in ("-F", "--form"):
            key, _, value = next(rest, "").partition("=")
            form |= {} if value.startswith("@") else {marks.shown(key): marks.shown(value).strip('"')}
            data = json.dumps(form)
        elif word in ("-H", "--header", "-o", "--output", "-x", "--proxy"):
            next(rest, None)
        elif not word.startswith("-") and len(word) < 500:
            address = address or _address(word)
    if address is None:
        return None
    if data is None:
        return Request(address[0], None, address[1], address=address[2])
    # A blank where a picture or a sound was is filled in later.
    data = re.sub(r'("url"\s*:\s*)(?:<[^<>\n]{1,80}>|"[^"]{0,40}\ue000\w+\ue001")', r'\1""', data)
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(marks.shown(data), strict=False), dict):
            unset = marks.variables_in(re.sub(r'"model"\s*:\s*"[^"]*"', "", data))
            return Request(address[0], body, address[1], whole=not unset, address=address[2])
    return Request(address[0], {}, address[1], whole=False, address=address[2])


def _address(url: str) -> tuple[str, int | None, str] | None:
    """None for an address that is not the engine's, such as a download."""
    if not (found := _URL.fullmatch(url)):
        return None
    host, port, path = found.groups()
    if api := _API_PATH.search(path):
        path = api[0]  # Without a gateway's prefix.
    elif not _LOCAL_HOST.fullmatch(host) or path == "/":
        return None
    return path, int(port) if port else None, host


def _from_code(code: Code) -> Iterator[Request]:
    address = re.search(r"https?://([^\s/]{1,100}):(\d{1,5})\b", code.text)
    host, port = (address[1], int(address[2])) if address else ("", None)
    for name, call in code.calls[: _MOST_BODIES * 10]:
        path = next((path for end, path in _CLIENT_PATHS.items() if name.endswith(f".{end}")), None)
        if path is None and name not in ("requests.post", "httpx.post"):
            continue
        values, whole = _literal_keywords(code, call)
        if path:
            extra = values.pop("extra_body", None)
            yield Request(path, values | (extra if isinstance(extra, dict) else {}), port, whole, host)
        elif isinstance(body := values.get("json", values.get("data")), dict):
            named = re.search(r"""(/v\d/[\w/]{1,80}|/generate)["']""", code.text, re.ASCII)
            yield Request(named[1] if named else _path_for(body), body, port, whole, host)


def _literal_keywords(code: Code, call: ast.Call) -> tuple[dict[str, Any], bool]:
    values: dict[str, Any] = {}
    whole = True
    for keyword in call.keywords:
        if keyword.arg in ("timeout", "extra_headers", "extra_query"):
            continue
        try:
            value = code.value(keyword.value)
        except NotLiteralError:
            whole &= keyword.arg in ("model", "file", "url", "headers")
            if keyword.arg in ("messages", "json") and (outline := _outline(code, keyword.value)):
                values[keyword.arg] = outline
        else:
            values |= {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {}
    return values, whole


def _outline(code: Code, node: ast.expr, budget: Iterator[int] | None = None) -> Any:
    """A table or a list, with a stand-in for each text that the script computes, such as a picture's data."""
    budget = budget or iter(range(_MOST_BODIES))
    if next(budget, None) is None:
        return None
    with suppress(NotLiteralError):
        return code.value(node)
    match code.definition(node) or node:
        case ast.List(items):
            return [item for each in items if (item := _outline(code, each, budget)) is not None]
        case ast.Dict(keys, items):
            pairs = zip((getattr(key, "value", None) for key in keys), items, strict=True)
            known = {key: _outline(code, item, budget) for key, item in pairs if isinstance(key, str)}
            return {
                key: _STAND_IN if value is None else value
                for key, value in known.items()
                if value is not None or key in _TEXTS
            }
    return None


def _bare_bodies(text: str) -> Iterator[dict[str, Any]]:
    if not _BODY_KEY.search(text):
        return
    decoder, done = json.JSONDecoder(strict=False), 0
    for start in itertools.islice(_BODY_START.finditer(text), _MOST_BODIES):
        if start.start() >= done:
            with suppress(ValueError, RecursionError):
                body, length = decoder.raw_decode(text[start.start() : start.start() + _LONGEST_BODY])
                done = start.start() + length
                asks = {"messages", "prompt", "text_1", "documents"} & set(body) or {"model", "input"} <= set(
                    body
                )
                if (asks or "sampling_params" in body) and "choices" not in body:
                    yield body


def _path_for(body: dict[str, Any]) -> str:
    paths = {"messages": "/v1/chat/completions", "prompt": "/v1/completions", "input": "/v1/embeddings"}
    paths |= {"text_1": "/v1/score", "documents": "/v1/rerank"}
    return next((path for key, path in paths.items() if key in body), "/generate")


def _is_plain_json(body: object) -> bool:
    level, size = [body], 0
    for _ in range(_DEEPEST_BODY):
        size += sum(len(item) if isinstance(item, str) else 1 for item in level)
        if size > _LONGEST_BODY or any(isinstance(item, int) and item.bit_length() > 1000 for item in level):
            return False
        inner = (
            item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)
        )
        level = [item for items in inner for item in items]  # type: ignore[attr-defined]
    return not level
