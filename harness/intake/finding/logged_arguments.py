"""Rebuild a server's command from the arguments that vLLM logs, for a report that gives only its log."""

import ast
import json
import re
import warnings

from harness.intake import marks
from harness.intake.finding.command import make_command
from harness.intake.finding.commands import Session
from harness.intake.finding.python_code import Code, NotLiteralError
from harness.intake.knowledge import Knowledge

_LOGGED = re.compile(r"non-default args: (\{[^\n]{0,4000}\})")
_MODEL_KEYS = ("model", "model_tag")


def find_logged_command(text: str, knowledge: Knowledge) -> Session | None:
    if not (found := _LOGGED.search(text)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            table = ast.parse(found[1], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not isinstance(table, ast.Dict):
        return None
    session, arguments, code = Session(), {}, Code("", ast.Module([], []), whole=True)
    for key, node in zip(table.keys, table.values, strict=True):
        try:
            arguments[str(key and code.value(key))] = code.value(node)
        except NotLiteralError:
            session.unread += 1  # Such as the repr of a config.
    models = [arguments.pop(key) for key in _MODEL_KEYS if key in arguments]
    words = [word for name, value in arguments.items() for word in _spell(name, value)]
    words = ["vllm", "serve", *map(str, models[:1]), *words]
    command = make_command([marks.unmarked(word).replace("\0", "") for word in words], {}, knowledge)
    session.commands += filter(None, [command])
    return session if command else None


def _spell(name: str, value: object) -> list[str]:
    flag = name.replace("_", "-")
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    items = value if isinstance(value, list) else [value]
    return [f"--{flag}", *(item if isinstance(item, str) else json.dumps(item) for item in items)]
