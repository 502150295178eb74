"""Find Python in a report, and read the values in it. Nothing is executed."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from harness.intake import marks
from harness.intake.finding.python_sessions import is_prose, without_prompts
from harness.intake.reading import FENCE
from harness.tracebacks.lines import Prefix

_CALL = re.compile(r"\b(?:LLM|Engine|EngineArgs|AsyncEngineArgs|\w{0,12}\.create|(?:requests|httpx)\.post)\(")
_IMPORT = re.compile(r"\s*+(?:import [\w.]++(?:$|,| as )|from [\w.]++ import )")
_ENGINE_CALL = re.compile(r"(?<![\w.])(?:(?:vllm\.)?LLM|(?:sgl|sglang)\.Engine)\(")
_FRAME = re.compile(r'File "[^"]*+", line \d')
_MOST_LINES = 400
_LONGEST_SCRIPT = 100_000
_LONGEST_CALL = 4000
_MOST_TRIES = 12
_MOST_BITS = 1000
_MOST_NODES = 20_000


class NotLiteralError(Exception):
    """The value is only known by running the script."""


@dataclass(frozen=True)
class Code:
    text: str
    tree: ast.Module
    whole: bool
    """False if it breaks off, as where indentation was lost."""

    @cached_property
    def calls(self) -> list[tuple[str, ast.Call]]:
        """Each call with the dotted name of what it calls, in the order of the text."""
        calls = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        return [(dotted(call.func), call) for call in sorted(calls, key=lambda c: (c.lineno, c.col_offset))]

    @cached_property
    def _assigned(self) -> dict[str, list[ast.expr]]:
        """By dotted name. The default of a parameter or of a script's flag counts where nothing else does."""
        assigned: dict[str, list[ast.expr]] = {}
        defaults: dict[str, list[ast.expr]] = {}
        for node in ast.walk(self.tree):
            match node:
                case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    assigned.setdefault(dotted(target), []).append(value)
                case ast.arguments(args=parameters, defaults=values):
                    for parameter, value in zip(parameters[::-1], values[::-1], strict=False):
                        defaults.setdefault(parameter.arg, []).append(value)
                case ast.Call(ast.Attribute(attr="add_argument"), [*_, ast.Constant(str(flag))], keywords):
                    name = f"args.{flag.lstrip('-').replace('-', '_')}"
                    defaults[name] = [keyword.value for keyword in keywords if keyword.arg == "default"]
        return defaults | assigned

    def definition(self, node: ast.AST | None) -> ast.expr | None:
        """What a name stands for, if it is assigned once."""
        found = self._assigned.get(dotted(node), ()) if isinstance(node, ast.Name | ast.Attribute) else ()
        return found[0] if len(found) == 1 else None

    def keywords(self, call: ast.Call) -> dict[str, ast.expr]:
        """With those of a `**table` spelled out. One that cannot be is under the name `**`."""
        found: dict[str, ast.expr] = {}
        for keyword in call.keywords:
            match None if keyword.arg else self.definition(keyword.value) or keyword.value:
                case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                    found |= {str(getattr(key, "value", "")): v for key, v in zip(keys, values, strict=True)}
                case ast.Call(ast.Name("dict"), [], inner):
                    found |= {item.arg or "**": item.value for item in inner}
                case _:
                    found[keyword.arg or "**"] = keyword.value
        return {name if name.isidentifier() else "**": node for name, node in found.items()}

    def value(self, node: ast.expr) -> object:
        """Give JSON data. Names count if they are assigned once."""
        try:
            return self._value(node, iter(range(_MOST_NODES)))
        except RecursionError:
            raise NotLiteralError from None

    def _value(self, node: ast.expr | None, budget: Iterator[int]) -> object:
        if next(budget, None) is None:
            raise NotLiteralError
        if isinstance(number := getattr(node, "value", None), int) and number.bit_length() > _MOST_BITS:
            raise NotLiteralError
        match node:
            case ast.Constant(str() | int() | float() | None as value):
                return value
            case ast.UnaryOp(ast.USub(), operand):
                if isinstance(size := self._value(operand, budget), int | float):
                    return -size
            case ast.Name() | ast.Attribute() if definition := self.definition(node):
                return self._value(definition, budget)
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, budget) for item in items]
            case ast.Dict(keys, items):
                pairs = zip(keys, items, strict=True)
                return {str(self._value(key, budget)): self._value(item, budget) for key, item in pairs}
            case ast.Call(ast.Attribute(ast.Name("json"), "dumps"), [item]):
                return self._value(item, budget)
            case ast.Call(function, items, keywords) if is_download(function) and (items or keywords):
                return self._value([*items, *(keyword.value for keyword in keywords)][0], budget)
        raise NotLiteralError


def find_code(text: str) -> list[Code]:
    """The pieces of Python that start an engine or send a request."""
    lines = without_prompts(text).split("\n")
    found: list[Code] = []
    done = tries = 0
    for number, line in enumerate(lines):
        if number < done or not _CALL.search(line) or (number and _FRAME.search(lines[number - 1])):
            continue
        if (tries := tries + 1) > _MOST_TRIES:
            break
        for start in _starts(lines, number, done):
            if parsed := _longest_code(lines, start, number):
                code, done = parsed
                found.append(code)
                break
    return found


def find_lone_call(text: str) -> list[Code]:
    """A call of an engine that stands in prose, in a traceback, or in code that cannot be read."""
    for found, _ in zip(_ENGINE_CALL.finditer(text), range(_MOST_TRIES), strict=False):
        rest = text[found.start() : found.start() + _LONGEST_CALL]
        margin = text[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
        if numbered := re.match(r"[ ->]*\d+ ", margin):  # IPython's listing.
            rest = re.sub(r"\n[ ->]*\d+ ", "\n", rest)
        if not numbered and (prefix := re.match(r".*\] ", margin)):
            lines = rest.split("\n")
            rest = "\n".join(line[Prefix.of(prefix[0]).end_in(line) or 0 :] for line in lines)
        for end, _ in zip(re.finditer(r"\)", rest), range(4 * _MOST_TRIES), strict=False):
            with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                with warnings.catch_warnings(action="ignore"):
                    code = Code(call := f"llm = {rest[: end.end()]}\n", ast.parse(call), whole=False)
                if (script := find_script([code])) and script.arguments:
                    return [code]
                break
    return []


def _starts(lines: Sequence[str], number: int, earliest: int) -> list[int]:
    top = number
    while top > max(earliest, number - _MOST_LINES) and lines[top - 1] != FENCE:
        top -= 1
    imports = [each for each in range(top, number) if _IMPORT.match(lines[each])]
    runs = [each for each in imports if each - 1 not in imports]
    paragraph = max((each + 1 for each in range(top, number) if not lines[each].strip()), default=top)
    return list(dict.fromkeys([top] * (lines[top - 1] == FENCE) + [*runs[:3], paragraph, number]))


def _longest_code(lines: Sequence[str], start: int, needed: int) -> tuple[Code, int] | None:
    stop = needed + 1
    while stop < min(len(lines), needed + _MOST_LINES) and lines[stop] != FENCE:
        stop += 1
    whole = True
    indent = len(lines[start]) - len(lines[start].lstrip())
    if indent:  # Prose after an indented block stands further left.
        stop = next((each for each in range(needed + 1, stop) if lines[each][:indent].strip()), stop)
    for _ in range(_MOST_TRIES):
        text = textwrap.dedent("\n".join(lines[start:stop])[:_LONGEST_SCRIPT]).rstrip() + "\n"
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
        except SyntaxError as error:
            whole &= not isinstance(error, IndentationError)
            stop = min(stop - 1, start + (error.lineno or 1) - 1)
        except (ValueError, RecursionError, MemoryError):
            return None
        else:
            prose = next((node for node in tree.body if is_prose(node)), None)
            if prose is None:
                return Code(text, tree, whole), stop
            stop = start + prose.lineno - 1
        if stop <= needed:
            return None
    return None


def is_download(function: ast.expr) -> bool:
    return dotted(function).endswith("snapshot_download")


def dotted(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])


# A script in a report that starts an engine in its own process, such as with `LLM(...)`.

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
        arguments = {}
        for name, node in (code.keywords(first) | dict(zip(["model"], first.args, strict=False))).items():
            with suppress(NotLiteralError):
                arguments[name] = code.value(node)
        arguments.pop("**", None)
        return Script(
            code, "vllm" if found["vllm"] else "sglang", tuple(call for _, call in calls), arguments
        )
    return None
