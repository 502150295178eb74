"""Find the flags and variables in a step's shell text, and the engine's arguments in a Python script."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from harness.scenario import shell_syntax
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import template_references
from harness.scenario.shell_syntax import Piece


@dataclass(frozen=True)
class Setting:
    kind: Literal["flag", "variable"]
    name: str
    text: str
    cuts: tuple[tuple[int, int], ...]
    """The stretches of the text that go with it."""
    value: Piece | None = None


@dataclass
class Reading:
    settings: list[Setting] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    """Those that may name a script, or a template variable that holds more flags."""


_FLAG = re.compile(r"""["']?(--?[A-Za-z][\w.-]*)""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_SPACE = r"(?:[ \t]|\\\n)*"
_MASK = "\ue000"
_SHELLS = ("sh", "bash", "dash")
_WRAPPERS = ("exec", "env", "nohup", "time", "export")
_UTILITIES = re.compile(
    r"set|cd|\[\[?|test|echo|printf|cat|tee|tail|head|grep|sed|awk|cut|sort|wc|ls|cp|mv|rm|ln|mkdir|touch|chmod"
    r"|sleep|wait|kill|trap|exit|unset|ulimit|read|curl|wget|tar|jq"
)
_GIVES_FLAGS = re.compile(r"""\{\{.*(device_flags|serve_command|["']-)""", re.DOTALL)


def names_in(text: str) -> set[str]:
    """What the templates in the text read. A script's braces may be no template."""
    try:
        return {name for name, _ in template_references(text)}
    except ExpressionError:
        return set()


def holds_flags(value: object) -> bool:
    return isinstance(value, str) and _FLAG.match(value.lstrip()) is not None


def read_shell(text: str, variables: Mapping[str, object], *, only_flags: bool = False) -> Reading:
    """With `only_flags`, the text is a part of a command. Raises ValueError if it is not understood."""
    reader = _ShellReader(text, variables)
    reader.read(0, len(text), only_flags=only_flags)
    return reader.reading


class _ShellReader:
    def __init__(self, text: str, variables: Mapping[str, object]) -> None:
        self.reading = Reading()
        self._text = text
        self._masked = _mask_templates(text)
        self._flag_variables = {
            name for name, value in variables.items() if holds_flags(value) or value in ("", [])
        }

    def read(self, start: int, end: int, *, only_flags: bool = False) -> None:
        text = self._masked[start:end]
        pending = [
            *shell_syntax.parse(text.replace("\n", " ") if only_flags and "\\\n" not in text else text)
        ]
        while pending:
            for command in pending.pop(0):
                pending[:0] = command.body
                spans = ((start + word.start, start + word.end) for word in command.words)
                words = [Piece(self._text[first:last], first) for first, last in spans]
                self.reading.words += (word.value for word in words)
                self._flags(words if only_flags else self._arguments(words))

    def _arguments(self, words: list[Piece]) -> list[Piece]:
        """Take the variables before the program, and give the words after it and its interpreter."""
        if all(_ASSIGNMENT.match(word.text) for word in words):
            return []  # The shell's own variables.
        while words and ((found := _ASSIGNMENT.match(words[0].text)) or words[0].text in _WRAPPERS):
            word, *words = words
            if found and not names_in(word.text) & {"port", "ports", "model"}:
                end = word.end + len(re.split(f"^({_SPACE})", self._text[word.end :])[1])
                self.reading.settings.append(Setting("variable", found[1], word.text, ((word.start, end),)))
        programs = [PurePosixPath(word.value).name for word in words]
        if not words or _UTILITIES.fullmatch(programs[0]):
            return []
        for at, program in enumerate(programs):
            if program in _SHELLS or re.fullmatch(r"python[\d.]*", program):
                return self._after_interpreter(words[at + 1 :], is_shell=program in _SHELLS)
            if program.startswith("--"):
                break
        return words[1:]

    def _after_interpreter(self, words: list[Piece], *, is_shell: bool) -> list[Piece]:
        at = 0
        while at < len(words) and words[at].text.startswith("-"):
            at += 2 if words[at].text in ("-X", "-W", "-o") else 1
        if is_shell and 0 < at < len(words) and words[at - 1].text.endswith("c"):
            inner = words[at]
            if re.fullmatch(r"""'[^']*'|"(?:[^"\\]|\\\n)*\"""", self._masked[inner.start : inner.end]):
                self.read(inner.start + 1, inner.end - 1)
        return words[at + 1 :]

    def _flags(self, words: Sequence[Piece]) -> None:
        groups: list[list[Piece]] = [[]]
        for word in words:
            if word.text == "--":
                break
            if _FLAG.match(word.text) and " " not in word.value.partition("=")[0]:
                groups.append([word])
            elif groups[-1] and self._is_value(word, groups[-1], words):
                groups[-1].append(word)
            else:
                groups.append([])
        for group in filter(None, groups):
            self._flag(group)

    def _is_value(self, word: Piece, group: Sequence[Piece], words: Sequence[Piece]) -> bool:
        names, flag = names_in(word.text), group[0].text
        if "=" in flag or _GIVES_FLAGS.match(word.text):
            return False
        if word.text.startswith("{{") and names & self._flag_variables:
            return False
        if len(group) > 1 and (word.text.startswith("$") or word.value.endswith((".py", ".sh"))):
            return False
        # The port or the model may stand on its own after a switch.
        for name in names & {"port", "model"}:
            is_only = sum(name in names_in(other.text) for other in words) == 1
            if is_only and re.fullmatch(r"\{\{ *\w+ *\}\}", word.text) and "serve_command" not in self._text:
                return len(group) == 1 and (name in flag or flag == f"-{name[0]}")
        return True

    def _flag(self, group: Sequence[Piece]) -> None:
        first, text = group[0], " ".join(word.text for word in group)
        name, names = _FLAG.findall(first.text)[0], names_in(text)
        names_model = "model" in names and name.replace("_", "-") in ("--model", "--model-path", "-m")
        if name == "--port" or names & {"port", "ports"} or names_model:
            return
        _, equals, attached = first.text.partition("=")
        value = Piece(attached, first.end - len(attached)) if equals else next(iter(group[1:]), None)
        cuts = tuple((self._space_before(word.start), word.end) for word in group)
        self.reading.settings.append(Setting("flag", name, text, cuts, value))

    def _space_before(self, position: int) -> int:
        while self._text.endswith((" ", "\t", "\\\n"), 0, position):
            position -= 2 if self._text[position - 1] == "\n" else 1
        return position


def _mask_templates(text: str) -> str:
    """Make each `{{ }}` one plain word of the same length. It ends at the first `}}` that makes it valid."""
    position = 0
    while (start := text.find("{{", position)) >= 0:
        position = start + 2
        for closing in re.finditer(r"(?=\}\})", text[start:]):
            end = start + closing.start() + 2
            try:
                template_references(text[start:end])
            except ExpressionError:
                continue
            text, position = text[:start] + _MASK * (end - start) + text[end:], end
            break
    return text


_TAKES_SETTINGS = re.compile(
    r"variant\.engine\(.*\)|(.*\.)?(LLM|Engine|\w*EngineArgs|ServerArgs|SamplingParams)"
)
_AFTER_ARGUMENT = re.compile(r"(?:\s*,[ \t]*)?")


def read_script(text: str) -> Iterator[Setting]:
    """The keyword arguments of the engine and of its sampling. Raises SyntaxError."""
    lines = text.split("\n")

    def piece(node: ast.expr | ast.keyword) -> Piece:
        above = sum(len(line) + 1 for line in lines[: node.lineno - 1])
        column = len(lines[node.lineno - 1].encode()[: node.col_offset].decode())
        return Piece(ast.get_source_segment(text, node) or "", above + column)

    for call in ast.walk(ast.parse(text)):
        if isinstance(call, ast.Call) and _TAKES_SETTINGS.fullmatch(ast.unparse(call.func)):
            for keyword in call.keywords:
                if keyword.arg not in (None, "model", "model_path"):
                    whole = piece(keyword)
                    after = _AFTER_ARGUMENT.match(text, whole.end)
                    cut = whole.start, after.end() if after else whole.end
                    yield Setting("flag", str(keyword.arg), whole.text, (cut,), piece(keyword.value))
