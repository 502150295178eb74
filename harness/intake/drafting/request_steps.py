"""The `request` steps, each with checks that only a real answer meets."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.intake import marks
from harness.intake.drafting.processes import ids_by_port, served_name
from harness.intake.drafting.steps import VARIANTS, DraftStep, Notes, quote
from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.intake.finding.requests import Request

_EMULATED_TOKENS = 8
_SECONDS_FOR_A_LATE_CRASH = 10
_LONGEST_INLINE = 4000
_PROMPT = "The road to the sea"
_MESSAGE = "STEP.json.choices[0].message"
# By the path's end: the step's id, what a healthy answer holds, and a body for when the report has none.
_KINDS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "/chat/completions": (
        "chat",
        f"{_MESSAGE}.content or {_MESSAGE}.tool_calls or {_MESSAGE}.reasoning_content",
        {"model": "", "messages": [{"role": "user", "content": _PROMPT}], "max_tokens": 8, "temperature": 0},
    ),
    "/completions": (
        "completion",
        "STEP.json.choices[0].text",
        {"model": "", "prompt": _PROMPT, "max_tokens": 8, "temperature": 0},
    ),
    "/embeddings": ("embedding", "STEP.json.data[0].embedding", {"model": "", "input": _PROMPT}),
    "/responses": ("response", "STEP.json.output", {"model": "", "input": _PROMPT, "max_output_tokens": 16}),
    "/generate": ("generate", "STEP.json.text or STEP.json[0].text", {"text": _PROMPT, "prompt": _PROMPT}),
}
_STREAM = ("STEP.done and STEP.events | length > 1", "STEP.events | map(attribute='error') | list == []")


def choose_requests(findings: Findings, notes: Notes, *, has_client: bool) -> list[Request]:
    requests = []
    for request in findings.requests:
        if not request.whole:
            notes.miss(
                "request", f"Part of the body for {quote(request.path)} is not in the report, or is damaged."
            )
            kind = _kind(request.path)
            request = replace(request, body={**(kind[2] if kind else {}), **(request.body or {})})
        if re.search(r'"url": "(?:https?|file)://', json.dumps(request.body)):
            notes.say("request", "A request names an address, and a cell has no network.", VARIANTS)
        requests.append(request)
    if has_client or any(request.body is not None for request in requests):
        return requests
    path = findings.logged_path if findings.logged_path and _kind(findings.logged_path) else "/v1/completions"
    if findings.symptom and findings.symptom.at_start_up:
        notes.say("request", "The bug is in start-up. A plain request shows that the server works.")
    else:
        notes.miss("request", f"The report has no request's body. A plain one to {path} stands in.")
    kind = _kind(path)
    return [*requests, Request(path, kind[2] if kind else {})]


def context_for(requests: Sequence[Request]) -> int:
    """The tiny tokenizer may take a token for each character."""
    asked = [
        [(request.body or {}).get(key, "") for key in ("messages", "prompt", "input", "text")]
        for request in requests
    ]
    longest = max((len(json.dumps(parts, ensure_ascii=False)) for parts in asked), default=500)
    return min(4096, max(64, 1 << (longest + _EMULATED_TOKENS).bit_length()))


def request_steps(
    requests: Sequence[Request], servers: Mapping[str, Command], notes: Notes
) -> list[DraftStep]:
    steps, seen = [], Counter[str]()
    for request in requests:
        kind = _kind(request.path)
        name = kind[0] if kind and request.body is not None else "request"
        seen[name] += 1
        steps.append(_step(name if seen[name] == 1 else f"{name}_{seen[name]}", request, servers, notes))
    posted = [
        (step, request) for step, request in zip(steps, requests, strict=True) if request.body is not None
    ]
    if not posted:
        return steps
    comment = "A server may answer and crash a moment later, while /health still says 200."
    again = _step("again", posted[-1][1], servers, notes, posted[-1][0].id)
    return [*steps, DraftStep({"id": "idle", "wait": _SECONDS_FOR_A_LATE_CRASH}, comment), again]


def _kind(path: str) -> tuple[str, str, dict[str, Any]] | None:
    return next((kind for end, kind in _KINDS.items() if path.endswith(end)), None)


def _step(
    name: str, request: Request, servers: Mapping[str, Command], notes: Notes, like: str = ""
) -> DraftStep:
    step = DraftStep({"id": name, "request": request.path}, success=[f"{name}.status == 200"])
    server = ids_by_port(servers).get(request.port or 0) or ("router" if "router" in servers else None)
    if len(servers) > 1:
        step.keys["to"] = server or next(iter(servers))
        if server is None:
            notes.miss(
                "request", f"The report has no proxy for its servers. Requests go to `{step.keys['to']}`."
            )
    if request.body is None:
        return step
    body = dict(request.body)
    asked = servers[server] if server and server != "router" else next(iter(servers.values()))
    adapters = [
        value.partition("=")[0] for flag in asked.flags if "lora" in flag.name for value in flag.values
    ]
    if body.get("model") not in adapters and ("model" in body or request.path.startswith("/v1/")):
        body["model"] = served_name(asked)
    if _fits_inline(body):
        for key in ("max_tokens", "max_completion_tokens"):
            if type(body.get(key)) is int and body[key] > _EMULATED_TOKENS:
                var = f"{like or name}_{key}"
                step.vars[var], body[key] = (body[key], _EMULATED_TOKENS), marks.template(var)
        step.keys["json"] = body
    else:
        step.keys["body"] = file = f"{like or name}.json"
        step.files[file] = json.dumps(body) + "\n"
    kind = _kind(request.path)
    checks = (
        _STREAM if body.get("stream") else [kind[1] if kind else "STEP.json and STEP.json.error is undefined"]
    )
    step.success += [check.replace("STEP", name) for check in checks]
    return step


def _fits_inline(body: dict[str, Any]) -> bool:
    """What TOML cannot spell, or a person would not want to read there, goes into a file."""
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False)
    except ValueError:
        return False
    return len(text) <= _LONGEST_INLINE and marks.unmarked(text) == text and not re.search(r"\d{19}", text)
