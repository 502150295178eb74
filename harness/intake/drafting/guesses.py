"""What the request probably asked for, when the report has only the server's side of it."""

import ast
import re
from contextlib import suppress
from typing import Any

from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.tracebacks.causes import engine_file

_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {"type": "function", "function": {"name": "weather", "description": "Weather", "parameters": _SCHEMA}}
_PICTURE = [{"type": "image_url", "image_url": {"url": ""}}, {"type": "text", "text": "What is this?"}]
_FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _SCHEMA}}}
_STREAM = {"stream": True}
# By the words of the traceback or the title: what to add to a chat, and to a completion. None if it cannot.
_FEATURES: tuple[tuple[str, dict[str, Any], dict[str, Any] | None], ...] = (
    (r"stream_generator|generate_stream|_streaming|\bstream(?:ing)?\b", _STREAM, _STREAM),
    (r"tool|function[_ ]call", {"tools": [_TOOL]}, None),
    (r"guided|grammar|outlines|structured[_ ]output|json[_ ]schema", _FORMAT, _FORMAT),
    (r"logprob", {"logprobs": True, "top_logprobs": 2}, {"logprobs": 2, "echo": True}),
    (r"penalt", *[{"repetition_penalty": 1.2, "frequency_penalty": 0.5, "presence_penalty": 0.5}] * 2),
    (r"image|vision|visual", {"messages": [{"role": "user", "content": _PICTURE}]}, None),
)
_LOGGED = re.compile(r"\bSamplingParams\((n=\d[^\n]{0,1500})")
_LOGGED_VALUE = re.compile(r"(\w+)=(-?\d[\d.e-]{0,20}|True)(?=[,)])")
_DEFAULTS = {
    **dict.fromkeys(("n", "best_of", "repetition_penalty", "top_p"), 1),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "temperature", "min_p", "top_k"), 0),
    **dict.fromkeys(("seed", "logprobs", "prompt_logprobs", "ignore_eos", "use_beam_search"), None),
}


def guess_fields(findings: Findings, server: Command, *, is_chat: bool) -> tuple[dict[str, Any], bool]:
    """Give the fields, and whether they are for a chat. There are none if nothing points to any."""
    frames = findings.symptom.frames if findings.symptom else ()
    places = (f"{file} {frame.function}" for frame in frames if (file := engine_file(frame)))
    told = " ".join([findings.report.title or "", *places]).lower().replace("functools", "")
    features = [feature for feature in _FEATURES if re.search(feature[0], told)]
    if not server.has("--tool-call-parser"):  # The server would refuse them.
        features = [feature for feature in features if "tools" not in feature[1]]
    is_chat |= any(feature[2] is None for feature in features)
    fields = _logged_sampling(findings.report.posts[0])
    if is_chat and "logprobs" in fields:
        fields |= {"logprobs": True, "top_logprobs": fields["logprobs"]}
    for _, for_chat, for_completion in features:
        fields = (for_chat if is_chat else for_completion or {}) | fields
    return fields, is_chat


def _logged_sampling(text: str) -> dict[str, Any]:
    """vLLM logs each request's settings. The last request is the one that it failed on."""
    fields = {}
    for name, value in _LOGGED_VALUE.findall("".join(_LOGGED.findall(text)[-1:])):
        with suppress(ValueError, SyntaxError):
            if name in _DEFAULTS and (number := ast.literal_eval(value)) not in (_DEFAULTS[name], -1):
                fields[name] = number
    return fields
