"""The step for a script that the report holds. Its text changes only around the engine's calls."""

import ast
import re
from collections.abc import Iterator, Mapping
from importlib import resources

from harness.intake import marks
from harness.intake.drafting.localising import Localiser
from harness.intake.drafting.processes import Processes
from harness.intake.drafting.runnable import answering_calls, make_runnable
from harness.intake.drafting.spelling import spell
from harness.intake.drafting.steps import VARIANTS, DraftStep, quote, step_env
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.python_code import NotLiteralError, Script, is_download
from harness.intake.knowledge import Flags
from harness.judge.drafts import ENGINE_STARTED

_PATH = re.compile(r"(?:[~.]{0,2}/\w|https?://)\S*")
_PARALLEL = re.compile(r"parallel_size|[tdp]p_size|\*\*")
_LIMITS = ("max_tokens", "min_tokens", "max_new_tokens", "min_new_tokens")
_EMULATED_TOKENS = 8
_MOST_PATHS = 3
_HEADER = "# From the report: read it before you run it. The calls of `variant` were added.\n"
_VARIANT = (
    "{'model': model, 'models': models, 'set': arguments, 'drop': dropped, 'tokens': tokens, "
    "'optional': optional}"
)


def script_flags(script: Script, known: Flags) -> list[Flag]:
    """The constructor's arguments, as far as they are known."""
    return [
        Flag(
            known.canonical(f"--{name}"),
            (f"--{name}", *[marks.unmarked(str(value)[:100])] * (value is not True)),
        )
        for name, value in script.arguments.items()
        if value is not None
    ]


def further_models(script: Script) -> Iterator[tuple[str, str]]:
    """The name and the role of each draft model and adapter."""
    named: list[tuple[object, str]] = []
    for key, value in script.arguments.items():
        if re.fullmatch(r"speculative_(?:config|model|draft_model_path)", key):
            named.append((value.get("model") if isinstance(value, dict) else value, "draft"))
        elif key == "lora_paths" and isinstance(value, list):
            named += [(str(item).rpartition("=")[2], "adapter") for item in value]
    for name, call in script.code.calls:
        paths = [node for key, node in script.code.keywords(call).items() if key.endswith("_path")]
        for node in [*call.args[2:3], *paths] if name.endswith("LoRARequest") else ():
            try:
                named.append((script.code.value(node), "adapter"))
            except NotLiteralError:
                continue
    return ((name, role) for name, role in named if isinstance(name, str) and "ngram" not in name)


def script_step(found: Script, command: Command | None, processes: Processes) -> DraftStep:
    localiser, notes = processes.localiser, processes.notes
    symptom = localiser.findings.symptom
    at_start_up = bool(symptom and symptom.at_start_up)
    runnable = make_runnable(
        found, needs_request=not at_start_up, has_arguments=bool(command and command.flags)
    )
    script = runnable.script
    reported = script_flags(script, localiser.knowledge.flags)
    emulated = processes.emulation.adapt(reported)
    names = {flag.name for flag in emulated}
    roles = _roles(script, localiser)
    step = DraftStep(
        {"id": "script"},
        vars={
            "arguments": ({}, {_keyword(flag): _value(flag) for flag in emulated if flag not in reported}),
            "dropped": ([], [_keyword(flag) for flag in reported if flag.name not in names]),
            "optional": ([_keyword(flag) for flag in reported if processes.speller.is_optional(flag)],) * 2,
            "tokens": (0, _EMULATED_TOKENS * (not symptom or "_tokens" not in symptom.said)),
            "sizes": ("", spell([flag for flag in emulated if "".join(flag.values).isdecimal()])),
        },
        devices=(_devices(reported), _devices(emulated)),
        files={
            "script.py": _HEADER
            + _rewrite(script, roles, is_guarded="bootstrapping" in (symptom.said if symptom else "")),
            "variant.py": resources.files(__package__).joinpath("variant.py").read_text(),
        },
    )
    env = step_env(command or Command(("python",), (), None, localiser.findings.env)).get("env")
    step.keys["env"] = {
        **(env if isinstance(env, dict) else {}),
        "VARIANT": marks.template(f"{_VARIANT} | tojson"),
    }
    flags = localiser.flags(command) if command else []
    words = processes.speller.command(
        step, ("python", "script.py"), (flags, processes.emulation.runnable(flags)), "flags"
    )
    step.keys["run"] = f'SIZES="{marks.template("sizes")} --{processes.sizes}" {words}'
    answers = any(answering_calls(script))
    step.success = [
        "'variant: the script reached its end' in script.log",
        "'variant: the engine answered' in script.log" if answers else f"'{ENGINE_STARTED}' in script.log",
        "'variant: the engine gave nothing' not in script.log",
        "'Process Process-' not in script.log",
    ]
    left_out = [why for why in dict.fromkeys(runnable.left_out) if not (at_start_up and "request" in why)]
    if left_out:
        text = f"script.py has only the engine's calls of the report's code: {'; '.join(left_out[:4])}."
        notes.miss("request" if all("request" in why for why in left_out) else "file", text)
    if not at_start_up and re.search(r"\basync |EngineArgs\(|\bstream ?= ?True", script.code.text):
        notes.miss("success", "The script's answers come in pieces. Say what a healthy run prints.")
    if any(
        name not in found.arguments and _PARALLEL.search(name)
        for name in found.code.keywords(found.constructors[0])
    ):
        notes.miss("hardware", "The script computes how many devices it needs. Check each `count`.")
    texts = (node.value for node in ast.walk(script.code.tree) if isinstance(node, ast.Constant))
    paths = [text for text in texts if isinstance(text, str) and _PATH.fullmatch(text) and text not in roles]
    for path in paths[:_MOST_PATHS]:
        notes.miss("file", f"script.py names {quote(path)}, which the report does not hold.", VARIANTS)
    return step


def _roles(script: Script, localiser: Localiser) -> dict[str, str]:
    """By the name in the script. The main model has an empty role."""
    method = str({key: value for key, value in script.arguments.items() if "specul" in key})
    further = (pair for pair in further_models(script) if pair[0] != script.model)
    roles = {name: localiser.further(marks.unmarked(name), role, method) for name, role in further}
    return roles | ({script.model: ""} if script.model and "/" in script.model else {})


def _keyword(flag: Flag) -> str:
    return flag.words[0].removeprefix("--").replace("-", "_")


def _value(flag: Flag) -> object:
    text = "".join(flag.values)
    return True if not text else int(text) if text.isascii() and text.isdecimal() else text


def _devices(flags: list[Flag]) -> int:
    return setup.devices_needed(Command(("python",), tuple(flags), None))


def _rewrite(script: Script, roles: Mapping[str, str], *, is_guarded: bool) -> str:
    """Write `variant.engine(LLM)(...)`, `variant.answer(llm.generate(...))` and the like."""
    wrapped = [(call.func, "variant.engine(") for call in script.constructors]
    wrapped += [(call, "variant.answer(") for call in answering_calls(script)]
    wrapped += [(node, "variant.tokens(") for node in _limits(script)]
    offsets = [0]
    for line in (data := script.code.text.encode()).split(b"\n"):  # Columns count bytes.
        offsets.append(offsets[-1] + len(line) + 1)

    def span(node: ast.expr) -> tuple[int, int]:
        end = offsets[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        return offsets[node.lineno - 1] + node.col_offset, end

    edits = [(*span(node), text) for node, text in _named_models(script.code.tree, script, roles)]
    for node, opening in wrapped:
        start, end = span(node)
        edits += [(start, start, opening), (end, end, ")")]
    for start, end, text in sorted(edits, reverse=True):
        data = data[:start] + text.encode() + data[end:]
    lines, body = data.decode().split("\n"), script.code.tree.body
    futures = [node.end_lineno or 0 for node in body if getattr(node, "module", "") == "__future__"]
    is_guarded |= "__main__" in script.code.text
    lines.insert(max(futures, default=0), "import variant" + "\nvariant.as_notebook()" * (not is_guarded))
    return "\n".join(lines) + '\nif __name__ == "__main__":\n    variant.end()\n'


def _limits(script: Script) -> Iterator[ast.expr]:
    """How many tokens a request asks for."""
    for node in ast.walk(script.code.tree):
        if isinstance(node, ast.keyword) and node.arg in _LIMITS:
            yield node.value
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value for key, value in pairs if getattr(key, "value", None) in _LIMITS)


def _named_models(node: ast.AST, script: Script, roles: Mapping[str, str]) -> Iterator[tuple[ast.expr, str]]:
    """Each place that names a model, with what takes its place."""
    if isinstance(node, ast.Constant) or (isinstance(node, ast.Call) and is_download(node.func)):
        try:
            value = script.code.value(node)
        except NotLiteralError:
            return
        label, equals, name = value.rpartition("=") if isinstance(value, str) else ("", "", "")
        if name in roles:
            call = f"variant.model({roles[name]!r})" if roles[name] else "variant.model()"
            yield node, f"({label + equals!r} + {call})" if equals else call
    elif not isinstance(node, ast.JoinedStr | ast.pattern):
        for child in ast.iter_child_nodes(node):
            yield from _named_models(child, script, roles)
