"""The text of small scenarios."""

import json
import textwrap

SYMPTOM = """
[symptom]
exception = "AttributeError"
message = "'Engine' object has no attribute 'config'"
function = "create_chat_completion"
"""


def scenario_text(*parts: str) -> str:
    """Join pieces of TOML, below a format and a title."""
    return "\n".join(['format = 1\ntitle = "A test"', *map(textwrap.dedent, parts), ""])


def step(**keys: object) -> str:
    """One [[steps]] table. Write `if` as `if_`."""
    return table("[steps]", **keys)


def table(name: str, /, **keys: object) -> str:
    return "\n".join([f"[{name}]", *(f"{key.rstrip('_')} = {_toml(value)}" for key, value in keys.items())])


def success(*conditions: str) -> str:
    return table("success", when=conditions)


def expecting(verdict: str) -> str:
    """The [versions] under which `verdict` is no surprise."""
    keys = {"reproduced": {"affected": ["*"]}, "other-failure": {"broken": ["*"]}}
    return table("versions", **keys.get(verdict, {}))


def serve(arguments: str = "", **keys: object) -> str:
    """A step that starts server.py, by default under the id `server`."""
    return step(**{"id": "server", "serve": f"exec python server.py {{{{ port }}}} {arguments}", **keys})


def chat(**keys: object) -> str:
    return step(**{"id": "chat", "request": "/v1/chat/completions", "json": {"model": "m"}, **keys})


def chat_scenario(fault: str = "none", *parts: str) -> str:
    """Start server.py with a fault and send it one request. The symptom is its fault `bug`."""
    healthy = success("chat.status == 200", "chat.json.choices[0].message.content")
    return scenario_text(*parts, serve(fault), chat(), SYMPTOM, healthy)


def script_scenario(command: str, *parts: str) -> str:
    """Run one command, under the id `script`. It passes if that exits with 0, and reproduces on `BUG`."""
    checks = table("symptom", log="^BUG"), success("script.exit_code == 0")
    return scenario_text(*parts, step(id="script", run=command), *checks)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
