"""A script in a report that starts an engine in its own process, such as with `LLM(...)`."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness.intake import marks
from harness.intake.finding.python_code import Code, NotLiteralError

_CONSTRUCTOR = re.compile(r"(?P<vllm>(?:vllm\.)?(?:LLM|(?:Async)?EngineArgs))|(?:sgl\.|sglang\.)?Engine")


@dataclass(frozen=True)
class Script:
    code: Code
    engine: str
    constructors: tuple[ast.Call, ...]
    arguments: dict[str, object]
    """The first constructor's, as far as they are literal."""

    @property
    def model(self) -> str | None:
        model = self.arguments.get("model") or self.arguments.get("model_path")
        return marks.unmarked(model) if isinstance(model, str) else None


def find_script(pieces: Sequence[Code]) -> Script | None:
    for code in pieces:
        calls = [(found, call) for name, call in code.calls if (found := _CONSTRUCTOR.fullmatch(name))]
        if not calls or not (calls[0][1].args or calls[0][1].keywords):
            continue
        found, first = calls[0]
        nodes = {keyword.arg: keyword.value for keyword in first.keywords if keyword.arg}
        arguments = {}
        for name, node in (nodes | dict(zip(["model"], first.args, strict=False))).items():
            with suppress(NotLiteralError):
                arguments[name] = code.value(node)
        return Script(
            code, "vllm" if found["vllm"] else "sglang", tuple(call for _, call in calls), arguments
        )
    return None
