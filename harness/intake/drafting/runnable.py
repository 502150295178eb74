"""Make a script of a report's Python, which is often only a part of one."""

import ast
import builtins
import copy
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from harness.intake.finding.python_code import Code, Script, dotted, find_script

ANSWERING = re.compile(r"\w[\w.]*\.(?:generate|chat|embed|encode|classify|score|reward|beam_search)")
_PROMPT = "The road to the sea"
_IMPORTS = {
    **{name: f"from vllm import {name}" for name in ("LLM", "SamplingParams", "EngineArgs", "LLMEngine")},
    **{name: f"from vllm import {name}" for name in ("AsyncEngineArgs", "AsyncLLMEngine", "PoolingParams")},
    **{name: f"from transformers import {name}" for name in ("AutoTokenizer", "AutoProcessor", "AutoConfig")},
    **{
        name: f"import {name}"
        for name in ("vllm", "sglang", "torch", "os", "sys", "json", "time", "asyncio", "gc")
    },
    **{
        name: f"from vllm.sampling_params import {name}"
        for name in ("GuidedDecodingParams", "StructuredOutputsParams")
    },
    **{name: f"from vllm.config import {name}" for name in ("KVTransferConfig", "CompilationConfig")},
    "LoRARequest": "from vllm.lora.request import LoRARequest",
    "Engine": "from sglang import Engine",
    "sgl": "import sglang as sgl",
    "np": "import numpy as np",
}
# What comes with either engine.
_INSTALLED = {
    *(
        "vllm",
        "vllm_ascend",
        "sglang",
        "torch",
        "torch_npu",
        "transformers",
        "numpy",
        "PIL",
        "pydantic",
        "tqdm",
    ),
    *("requests", "huggingface_hub", "ray", "psutil", "typing_extensions", *sys.stdlib_module_names),
}
_GIVEN = {*dir(builtins), "__file__"}
_MOST_SUBSTITUTIONS = 200


@dataclass(frozen=True)
class Runnable:
    script: Script
    left_out: list[str] = field(default_factory=list)
    """Why it may not do all that the report's does."""


def make_runnable(script: Script, *, needs_request: bool, has_arguments: bool) -> Runnable:
    """Add the imports that it lacks. If that is not enough, keep only its calls of the engine."""
    code, unbound = script.code, _unbound(script.code.tree)
    imports = [_IMPORTS[name] for name in sorted(unbound & _IMPORTS.keys())]
    entry = _entry(script)
    foreign = sorted(set(_modules(code.tree)) - _INSTALLED)
    is_silent = needs_request and not any(answering_calls(script)) and not re.search(r"\.step\(", code.text)
    is_sound = code.whole and _compiles(code) and (has_arguments or "required=True" not in code.text)
    if is_sound and entry is not None and unbound <= _IMPORTS.keys() and not (foreign or is_silent):
        futures = [
            node.end_lineno or 0 for node in code.tree.body if getattr(node, "module", "") == "__future__"
        ]
        lines = code.text.split("\n")
        lines[max(futures, default=0) : max(futures, default=0)] = imports
        return Runnable(_parsed("\n".join(lines) + entry) or script)
    writer = _Writer(code, _available(code))
    made = _parsed(writer.write(script))
    return Runnable(made or script, [*(f"it imports {name}" for name in foreign[:3]), *writer.left_out])


def answering_calls(script: Script) -> Iterator[ast.Call]:
    calls = script.code.calls
    return (
        call for name, call in calls if ANSWERING.fullmatch(name) and not re.search(r"(?i)tok|proc", name)
    )


def _parsed(text: str) -> Script | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return find_script([Code(text, ast.parse(text), whole=True)])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _compiles(code: Code) -> bool:
    """A notebook may have `await` outside a function, and a fragment a `return`. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code.tree, "script.py", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _unbound(tree: ast.AST) -> set[str]:
    read, bound = set[str](), set(_GIVEN)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        else:
            bound.add(str(getattr(node, "arg" if isinstance(node, ast.arg) else "name", "")))
    return read - bound


def _modules(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." if node.level else (node.module or "").partition(".")[0]


def _entry(script: Script) -> str | None:
    """What has to be added for the engine to be started. None if a call with no arguments does not do."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    body = script.code.tree.body
    defined = {node.name: node for node in body if isinstance(node, kinds)}

    def reaches(roots: list[ast.stmt]) -> bool:
        for root in roots:  # It grows meanwhile.
            names = {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}
            roots += [defined[name] for name in names & defined.keys() if defined[name] not in roots]
        return any(node is script.constructors[0] for root in roots for node in ast.walk(root))

    if reaches([node for node in body if not isinstance(node, kinds)]):
        return ""
    for node in reversed(defined.values()):
        is_plain = isinstance(node, ast.FunctionDef) and len(node.args.args) == len(node.args.defaults)
        if is_plain and reaches([node]):
            return f'\nif __name__ == "__main__":\n    {node.name}()\n'
    return None


def _available(code: Code) -> dict[str, str]:
    """The import for each name that can be had."""
    found = dict(_IMPORTS)
    for node in ast.walk(code.tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and set(_modules(node)) <= _INSTALLED:
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                found[alias.asname or alias.name.partition(".")[0]] = ast.unparse(single)
    return found


@dataclass
class _Writer:
    """Writes the engine's calls again, with each argument whose value the report gives."""

    code: Code
    available: Mapping[str, str]
    left_out: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)

    def write(self, script: Script) -> str:
        constructor, model = ("LLM", "model") if script.engine == "vllm" else ("sgl.Engine", "model_path")
        given = {
            key: node for key, node in self.code.keywords(script.constructors[0]).items() if key != model
        }
        arguments = [f"{model}={script.model or 'model'!r}", *self._keywords(given)]
        body = [f"llm = {constructor}({', '.join(arguments)})"]
        body += [self._request(call, script) for call in list(answering_calls(script))[:4]]
        if len(body) == 1:
            self.left_out.append("it shows no request")
            pools = {"embed", "pooling", "classify", "score"} & set(map(str, script.arguments.values()))
            body.append(f"llm.{'encode' if pools else 'generate'}([{_PROMPT!r}])")
        settings = [
            f"{ast.unparse(node.targets[0])} = {value}"
            for node in ast.walk(self.code.tree)
            if isinstance(node, ast.Assign)
            and dotted(getattr(node.targets[0], "value", node.value)) == "os.environ"
            if (value := self._spelled(node.value)) and self._spelled(node.targets[0])
        ]
        imports = sorted(
            {self.available[name] for name in {*self.used, constructor.partition(".")[0]} - {"os"}}
        )
        head = [*(["import os", *settings] if settings or "os" in self.used else []), *imports]
        return "\n".join([*head, "", 'if __name__ == "__main__":', *(f"    {line}" for line in body), ""])

    def _request(self, call: ast.Call, script: Script) -> str:
        method, keywords = dotted(call.func).rpartition(".")[2], self.code.keywords(call)
        plain = repr([{"role": "user", "content": _PROMPT}] if method == "chat" else [_PROMPT])
        asked = next((key for key in ("prompts", "prompt", "messages") if key in keywords), None)
        nodes = [keywords.pop(asked)] if asked and not call.args else call.args
        spelled = [self._spelled(node, "a request") for node in nodes]
        positional = [
            text or (plain if not at or method == "score" else "None") for at, text in enumerate(spelled)
        ]
        keywords.pop("request_id", None)
        named = self._keywords(keywords)
        has_input = positional or any(re.match(r"\w*(?:ids|embeds)=", text) for text in named)
        return f"llm.{method}({', '.join([*([] if has_input else [plain]), *positional[:2], *named])})"

    def _keywords(self, nodes: Mapping[str, ast.expr]) -> list[str]:
        spelled = ((name, self._spelled(node, name)) for name, node in nodes.items())
        return [f"{name}={text}" for name, text in spelled if text and name != "**"]

    def _spelled(self, node: ast.expr, what: str = "a variable") -> str | None:
        try:
            inlined = _Inliner(self.code).visit(copy.deepcopy(node))
            text = ast.unparse(inlined) if _unbound(inlined) <= self.available.keys() else None
        except (RecursionError, StopIteration, ValueError):
            text = None
        if text is None or what == "**" or re.search(r"\bopen\(|parse_args\(", text):
            self.left_out.append(f"it does not give {'all arguments' if what == '**' else what}")
            # The settings that are known still count.
            call = self.code.definition(node) or node
            if isinstance(call, ast.Call) and dotted(call.func) == "SamplingParams":
                self.used.add("SamplingParams")
                return f"SamplingParams({', '.join(self._keywords(self.code.keywords(call)))})"
            return None
        self.used |= _unbound(inlined)
        return text


class _Inliner(ast.NodeTransformer):
    def __init__(self, code: Code) -> None:
        self._code = code
        self._budget = iter(range(_MOST_SUBSTITUTIONS))

    def visit(self, node: ast.AST) -> ast.AST:
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        if is_read and (definition := self._code.definition(node)):
            next(self._budget)
            return self.visit(copy.deepcopy(definition))
        return self.generic_visit(node)
