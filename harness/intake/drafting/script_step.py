"""The step for a script that the report holds. Its text changes only around the engine's calls."""

import ast
import re
from collections.abc import Iterator
from importlib import resources

from harness.intake import marks
from harness.intake.drafting.commands import Emulation
from harness.intake.drafting.processes import step_env
from harness.intake.drafting.steps import DraftStep, Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.python_code import Script
from harness.intake.knowledge import Flags

_ANSWERING = re.compile(r"\w[\w.]*\.(?:generate|chat|embed|classify|score|beam_search)")
_PATH = re.compile(r"(?:[~.]{0,2}/\w|https?://)\S*")
_PARALLEL = re.compile(r"parallel_size|[tdp]p_size|\*\*")
_MOST_PATHS = 3
_HEADER = "# From the report: read it before you run it. The calls of `variant` were added.\n"


def script_step(
    script: Script, command: Command | None, emulation: Emulation, known: Flags, notes: Notes
) -> DraftStep:
    reported = [_as_flag(name, value, known) for name, value in script.arguments.items()]
    emulated = emulation.adapt(reported)
    names = {flag.name for flag in emulated}
    changed = {_keyword(flag): _value(flag) for flag in emulated if flag not in reported}
    dropped = [_keyword(flag) for flag in reported if flag.name not in names]
    env = step_env(command).get("env") if command else None
    step = DraftStep(
        {
            "id": "script",
            "env": {
                **(env if isinstance(env, dict) else {}),
                "VARIANT": marks.template("{'model': model, 'set': arguments, 'drop': dropped} | tojson"),
            },
        },
        vars={"arguments": ({}, changed), "dropped": ([], dropped)},
        devices=(_devices(reported), _devices(emulated)),
        files={
            "script.py": _HEADER + _rewrite(script),
            "variant.py": resources.files(__package__).joinpath("variant.py").read_text(),
        },
    )
    flags = command.flags if command else ()
    step.keys["run"] = step.command(("python", "script.py"), flags, flags, "flags")
    answers = len(list(_answering_calls(script)))
    step.success = [
        "'variant: the script reached its end' in script.log",
        "'variant: the engine answered' in script.log"
        if answers
        else "'variant: the engine started' in script.log",
        "'variant: the engine gave nothing' not in script.log",
        "'Process Process-' not in script.log",
    ]
    if not script.code.whole or not any(
        isinstance(n, ast.Import | ast.ImportFrom) for n in script.code.tree.body
    ):
        notes.miss(
            "file", "The report holds only a part of its script, or lost its indentation. Mend script.py."
        )
    elif not answers:
        notes.miss("request", "The script asks the engine nothing. Add that, unless the bug is in start-up.")
    if re.search(r"\basync |EngineArgs\(|\bstream ?= ?True", script.code.text):
        notes.miss("success", "The script's answers come in pieces. Say what a healthy run prints.")
    computed = (keyword.arg or "**" for keyword in script.constructors[0].keywords)
    if any(name not in script.arguments and _PARALLEL.search(name) for name in computed):
        notes.miss("hardware", "The script computes how many devices it needs. Check each `count`.")
    for path in _local_paths(script)[:_MOST_PATHS]:
        notes.miss("file", f"script.py names {quote(path)}, which the report does not hold.")
    return step


def _local_paths(script: Script) -> list[str]:
    texts = (node.value for node in ast.walk(script.code.tree) if isinstance(node, ast.Constant))
    paths = (text for text in texts if isinstance(text, str) and _PATH.fullmatch(text))
    return [path for path in paths if path != script.model]


def _as_flag(name: str, value: object, known: Flags) -> Flag:
    spelling = f"--{name}"
    return Flag(
        known.canonical(spelling),
        (spelling,) if value is True else (spelling, marks.unmarked(str(value)[:100])),
    )


def _keyword(flag: Flag) -> str:
    return flag.words[0].removeprefix("--").replace("-", "_")


def _value(flag: Flag) -> object:
    text = "".join(flag.values)
    return (
        True if not text else int(text) if text.isdecimal() else float(text) if text[0].isdecimal() else text
    )


def _devices(flags: list[Flag]) -> int:
    return setup.devices_needed(Command(("python",), tuple(flags), None))


def _answering_calls(script: Script) -> Iterator[ast.Call]:
    return (call for name, call in script.code.calls if _ANSWERING.fullmatch(name))


def _rewrite(script: Script) -> str:
    """Write `variant.engine(LLM)(...)` and `variant.answer(llm.generate(...))`."""
    wrapped = [(call.func, b"variant.engine(") for call in script.constructors]
    insertions = [
        insertion
        for node, opening in [*wrapped, *((call, b"variant.answer(") for call in _answering_calls(script))]
        for insertion in (
            (node.lineno, node.col_offset, opening),
            (node.end_lineno or 0, node.end_col_offset or 0, b")"),
        )
    ]
    lines = script.code.text.encode().split(b"\n")  # Columns count bytes.
    for line, column, text in sorted(insertions, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + text + lines[line - 1][column:]
    body = script.code.tree.body
    futures = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    imports = b"import variant"
    if not any(isinstance(node, ast.Import | ast.ImportFrom) for node in body):
        imports += (
            b"\nfrom vllm import LLM, SamplingParams"
            if script.engine == "vllm"
            else b"\nimport sglang as sgl"
        )
    lines.insert((futures[-1].end_lineno or 0) if futures else 0, imports)
    return b"\n".join(lines).decode() + '\nif __name__ == "__main__":\n    variant.end()\n'
