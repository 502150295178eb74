"""The `request` steps, each with checks that only a real answer meets."""

import base64
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.intake import marks
from harness.intake.drafting.addresses import find_server
from harness.intake.drafting.guesses import guess_fields
from harness.intake.drafting.localising import adapter_names
from harness.intake.drafting.processes import served_name
from harness.intake.drafting.steps import VARIANTS, DraftStep, Notes, quote
from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.intake.finding.requests import Request
from harness.intake.finding.symptom import Symptom
from harness.scenario import media

_EMULATED_TOKENS = 8
_SECONDS_FOR_A_LATE_CRASH = 10
_SECONDS_FOR_A_TIMER = 40  # An idle SGLang writes its metrics every 30 s.
_ON_A_TIMER = re.compile(r"idle|check_memory|heartbeat|log_\w*stats")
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
    "/score": (
        "score",
        "STEP.json.data[0].score is number",
        {"model": "", "text_1": _PROMPT, "text_2": "A road"},
    ),
    "/rerank": (
        "rerank",
        "STEP.json.results or STEP.json[0].score is number",
        {"model": "", "query": _PROMPT, "documents": ["A road", "A hill"]},
    ),
    "/classify": ("classify", "STEP.json.data[0].probs", {"model": "", "input": _PROMPT}),
    "/pooling": ("pooling", "STEP.json.data[0].data", {"model": "", "input": _PROMPT}),
    "/transcriptions": ("transcription", "STEP.text", {"model": ""}),
    "/translations": ("translation", "STEP.text", {"model": ""}),
}
_TASK_PATHS = {
    "embed": "/v1/embeddings",
    "score": "/v1/score",
    "classify": "/classify",
    "reward": "/pooling",
    "transcription": "/v1/audio/transcriptions",
}
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "min_tokens")
_WHOLE_MEDIUM = re.compile(r"data:\w+/[\w.+-]+;base64,[A-Za-z0-9+/]{60,}={0,2}")
_BOUNDARY = "repro-matrix-form"
_STREAM = ("STEP.done and STEP.events | length > 1", "STEP.events | map(attribute='error') | list == []")


def choose_requests(
    findings: Findings, server: Command, task: str | None, notes: Notes, *, has_client: bool
) -> list[Request]:
    """`task` is what the model is for, if that is not to generate text."""
    at_start_up, requests = bool(findings.symptom and findings.symptom.at_start_up), []
    for request in findings.requests:
        if not request.whole:
            text = f"Part of the body for {quote(request.path)} is not in the report, or is damaged."
            notes.miss("request", text, () if at_start_up else VARIANTS)
            kind = _kind(request.path)
            request = replace(request, body={**(kind[2] if kind else {}), **(request.body or {})})
        body = _with_our_media(request.body)
        if (body != request.body or "/audio/" in request.path) and not at_start_up:
            notes.say("request", "A generated picture or sound stands in for the request's own.", VARIANTS)
        requests.append(replace(request, body=body))
    if has_client or any(request.body is not None for request in requests):
        return requests
    path = findings.logged_path if findings.logged_path and _kind(findings.logged_path) else None
    path = path or _plain_path(findings, server, task)
    if not at_start_up:
        notes.miss("request", f"The report has no request's body. A plain one to {path} stands in.")
    elif task == "transcription":
        return [Request("/v1/models")]  # To read a sound, the engine needs further packages.
    else:
        notes.say("request", "The bug is in start-up. A plain request shows that the server works.")
    body = dict(kind[2]) if (kind := _kind(path)) else {}
    # An adapter's code runs only for a request that names it.
    adapters = [
        {"lora_path" if findings.engine == "sglang" else "model": name} for name in adapter_names(server)
    ]
    requests += [Request(path, body), *(Request(path, body | named) for named in adapters[:1])]
    if at_start_up or not (path.endswith("/completions") or (findings.engine == "sglang" and not task)):
        return requests
    fields, is_chat = guess_fields(findings, server, is_chat="/chat/" in path)
    if fields:
        notes.say("request", f"A further request has {', '.join(fields)}, which the report points to.")
        end = "/chat/completions" if is_chat else "/completions"
        requests.append(Request(f"/v1{end}", _with_our_media(_KINDS[end][2] | fields)))
    return requests


def _plain_path(findings: Findings, server: Command, task: str | None) -> str:
    if server.program and not server.program.takes_served_name:
        return "/generate"
    if task == "score" and findings.engine == "sglang":
        return "/v1/rerank"
    frames = findings.symptom.frames if findings.symptom else ()
    is_chat = any(re.search("chat_complet|serving_chat", frame.function + frame.file) for frame in frames)
    return _TASK_PATHS.get(task or "", "/v1/chat/completions" if is_chat else "/v1/completions")


def _with_our_media(value: Any, key: str = "") -> Any:
    """A cell has no network, and reports cut their data short."""
    if isinstance(value, dict):
        return {name: _with_our_media(item, key if name == "url" else name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_our_media(item, key) for item in value]
    function = {"image_url": "picture()", "image_data": "picture()", "audio_url": "sound()"}.get(key)
    is_lacking = function and isinstance(value, str) and not _WHOLE_MEDIUM.fullmatch(value)
    return marks.template(function) if function and is_lacking else value


def context_for(requests: Sequence[Request]) -> int:
    """The tiny tokenizer may take a token for each character."""
    asked = [
        [(request.body or {}).get(key, "") for key in ("messages", "prompt", "input", "text")]
        for request in requests
    ]
    longest = max((len(json.dumps(parts, ensure_ascii=False)) for parts in asked), default=500)
    return min(32768, max(1024, 1 << (longest + _EMULATED_TOKENS).bit_length()))


def request_steps(
    requests: Sequence[Request], servers: Mapping[str, Command], symptom: Symptom | None, notes: Notes
) -> list[DraftStep]:
    """If the error is about the number of tokens, that is left as it is."""
    is_cut = not (symptom and re.search("|".join(_LIMITS) + "|maximum context", symptom.said))
    is_on_a_timer = symptom and any(_ON_A_TIMER.search(frame.function) for frame in symptom.frames)
    seconds = _SECONDS_FOR_A_TIMER if is_on_a_timer else _SECONDS_FOR_A_LATE_CRASH
    steps, seen = [], Counter[str]()
    for request in requests:
        kind = _kind(request.path)
        name = kind[0] if kind and request.body is not None else "request"
        seen[name] += 1
        steps.append(
            _step(name if seen[name] == 1 else f"{name}_{seen[name]}", request, servers, notes, is_cut)
        )
    posted = [
        (step, request) for step, request in zip(steps, requests, strict=True) if request.body is not None
    ]
    if not posted:
        return steps
    comment = "A server may answer and crash a moment later, while /health still says 200."
    again = _step("again", posted[-1][1], servers, notes, is_cut, posted[-1][0].id)
    return [*steps, DraftStep({"id": "idle", "wait": seconds}, comment), again]


def _kind(path: str) -> tuple[str, str, dict[str, Any]] | None:
    return next((kind for end, kind in _KINDS.items() if path.endswith(end)), None)


def _step(
    name: str, request: Request, servers: Mapping[str, Command], notes: Notes, is_cut: bool, like: str = ""
) -> DraftStep:
    step = DraftStep({"id": name, "request": request.path}, success=[f"{name}.status == 200"])
    server = find_server(servers, request.address, request.port) or (
        "router" if "router" in servers else None
    )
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
    names = [
        *adapter_names(asked),
        *(v for f in asked.flags if f.name == "--served-model-name" for v in f.values),
    ]
    model = body.get("model")
    is_served = isinstance(model, str) and model.rpartition(":")[2] in names and not marks.variables_in(model)
    if not is_served and ("model" in body or request.path.startswith("/v1/")):
        body["model"] = served_name(asked)
    if "/audio/" in request.path:
        step.keys["body"] = file = f"{like or name}.form"
        step.keys["headers"] = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        step.files[file] = _form(body)
    elif _fits_inline(body):
        step.keys["json"] = _cut_short(body, request.path, step, like or name) if is_cut else body
    else:
        step.keys["body"] = file = f"{like or name}.json"
        body = _cut_short(body, request.path, None, "") if is_cut else body
        step.files[file] = re.sub(r"\\ue002(picture|sound)\(\)\\ue003", _medium, json.dumps(body)) + "\n"
    kind = _kind(request.path)
    checks = (
        _STREAM if body.get("stream") else [kind[1] if kind else "STEP.json and STEP.json.error is undefined"]
    )
    step.success += [check.replace("STEP", name) for check in checks]
    return step


def _cut_short(body: dict[str, Any], path: str, step: DraftStep | None, name: str) -> dict[str, Any]:
    """A tiny model never stops by itself. With a step, only its emulated variant is limited."""
    short = dict(body)
    if isinstance(inner := body.get("sampling_params"), dict):
        short["sampling_params"] = _cut_short(inner, "", step, name)
    limits = {key: body[key] for key in _LIMITS if type(body.get(key)) is int}
    if not limits and path.endswith(("/chat/completions", "/responses")):
        limits = {"max_output_tokens" if path.endswith("/responses") else "max_tokens": None}
    for key, given in limits.items():
        if given is None or given > _EMULATED_TOKENS:
            short[key] = _EMULATED_TOKENS
            if step:
                step.vars[f"{name}_{key}"] = (given or 0, _EMULATED_TOKENS)
                short[key] = marks.template(f"{name}_{key}{' or none' * (given is None)}")
    return short


def _medium(found: re.Match[str]) -> str:
    return media.picture() if found[1] == "picture" else media.sound()


def _form(fields: Mapping[str, Any]) -> bytes:
    head = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    texts = ((key, value if isinstance(value, str) else json.dumps(value)) for key, value in fields.items())
    parts = "".join(f"{head}{json.dumps(key)}\r\n\r\n{marks.unmarked(text)}\r\n" for key, text in texts)
    parts += f'{head}"file"; filename="sound.wav"\r\nContent-Type: audio/wav\r\n\r\n'
    return (
        parts.encode()
        + base64.b64decode(media.sound().partition(",")[2])
        + f"\r\n--{_BOUNDARY}--\r\n".encode()
    )


def _fits_inline(body: dict[str, Any]) -> bool:
    """What TOML cannot spell, or a person would not want to read there, goes into a file."""
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False)
        text = re.sub("\ue002(?:picture|sound)\\(\\)\ue003", "", text)
    except ValueError:
        return False
    return len(text) <= _LONGEST_INLINE and marks.unmarked(text) == text and not re.search(r"\d{19}", text)
