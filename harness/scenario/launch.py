"""`serve_command()` and `device_flags()`, which spare a scenario from knowing how each release is started."""

import math
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import suggest
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import Expression

# Split a step's shell text into its commands and their words, well enough to see which flags each has.

_TOKEN = re.compile(
    r"""
    (?P<comment>(?<![^\s;&|(])\#[^\n]*)
  | (?P<joint>\\\n)
  | <<-?[ \t]*["']?(?P<document>\w+)["']?
  | (?P<gap>[ \t]+ | [<>]& | &>)
  | (?P<end>[\n;&|()])
  | '(?P<single>[^']*)'
  | "(?P<double>(?>(?:[^"\\]|\\.)*))"
  | \\(?P<escaped>.)
  | (?P<inner>\$\((?>(?:[^()]|\([^()]*+\))*)\) | `[^`]*`)
  | (?P<variable>\$\w+ | \$\{[^}]*\})
  | (?P<plain>[^\s;&|()<>'"\\$`]+ | .)
    """,
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def read_commands(text: str, variables: Mapping[str, str]) -> Iterator[list[str]]:
    """Variables are expanded if they are given or assigned in the text. A here-document is one word."""
    known = dict(variables)
    words, position, documents = [""], 0, list[str]()
    text += "\n"
    while token := _TOKEN.match(text, position):
        position, kind = token.end(), token.lastgroup
        if kind == "end":
            while token[0] == "\n" and documents:
                closing = re.compile(rf"^\t*{documents.pop(0)}$|\Z", re.MULTILINE).search(text, position)
                assert closing
                words.append(text[position : closing.start()])
                position = closing.end()
            if command := [word for word in words if word]:
                known |= _assigned(command)
                yield command
            words = [""]
        elif kind == "gap":
            words.append("")
        elif kind == "document":
            documents.append(token[kind])
        elif kind == "double":
            words[-1] += _expand(re.sub(r'\\(?:\n|(["\\]))', r"\1", token[kind]), known)
        elif kind == "variable":
            value = _expand(token[kind], known)
            first, *others = [value] if _ASSIGNMENT.match(words[-1]) else re.split(r"\s+", value)
            words[-1:] = [words[-1] + first, *others]
        elif kind not in (None, "comment", "joint"):
            words[-1] += token[kind]


def _expand(text: str, known: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: known.get(found[1] or found[2], found[3] or found[0]), text)


def _assigned(command: list[str]) -> dict[str, str]:
    """Those before a program's name are the program's alone."""
    found = [_ASSIGNMENT.fullmatch(word) for word in command[command[0] == "export" :]]
    return {match[1]: match[2] for match in found if match} if all(found) else {}


# The template functions that spare a scenario from knowing how each era of an engine is started. The flags
# that they add give way to the scenario's own. So a step is rendered twice: first with a mark in place of our
# flags, to see which flags share a command with the mark, and then with those of ours that remain.

Flags = dict[str, str | None]
"""The value of each flag, by its long name with hyphens."""

_FLAG = re.compile(r"(?P<name>--[A-Za-z][\w-]*|-[A-Za-z]+)(?:[.=].*|\d+)?", re.DOTALL)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)([kKmM]?)")
_UNITS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_SHORTEST_ABBREVIATION = len("--max-mod")
_DEEPEST_QUOTING = 4


@dataclass(frozen=True)
class Launch:
    command: str
    """Up to where the model goes."""
    flags: str
    """Those that the cell's device needs, quoted for the shell."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    yields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a flag of ours, those of a scenario beside which it is left out."""
    at_least: Mapping[str, str] = field(default_factory=dict)
    """For a flag of ours, an expression to which its value is raised. They are worked out in order."""

    def flags_beside(self, words: Sequence[str], folder: Path) -> str:
        """Our flags for a command that has these words. A --config file is looked for in `folder`."""
        ours = read_flags(shlex.split(self.flags))
        given = read_flags(words)
        given = {**_read_config(folder, given.get("--config")), **given}
        known = {*ours, *(name for names in self.yields.values() for name in names)}
        theirs = {name: value for flag, value in given.items() for name in self._meanings(flag, known)}
        left_out = {
            name
            for name in ours
            if not theirs.keys().isdisjoint([*self._meanings(name, ()), *self.yields.get(name, ())])
        }
        raised: Flags = {}
        for name in (name for name in self.at_least if name in ours and name not in left_out):
            least = _least(self.at_least[name], ours, {**raised, **theirs})
            if least is None:
                left_out.add(name)
                raised[name] = None
            elif least > (_number(ours[name]) or 0):
                raised[name] = str(least)
        return shlex.join(
            word
            for name, spelled in _by_flag(shlex.split(self.flags))
            if name not in left_out
            for word in ([spelled[0], str(raised[name])] if name in raised else spelled)
        )

    def _meanings(self, flag: str, known: Iterable[str]) -> set[str]:
        """The engines' parsers also take the start of a name, and --no-NAME for a switch."""
        name = self.aliases.get(flag, flag)
        whole = (other for other in known if len(name) >= _SHORTEST_ABBREVIATION and other.startswith(name))
        return {name, re.sub("^--no-", "--", name), *whole}


class Launcher:
    """For one rendering of one step."""

    def __init__(
        self,
        launches: Mapping[str, Launch],
        names: Mapping[str, object],
        packages: Collection[str] = (),
        *,
        marking: bool = False,
    ) -> None:
        """`names` are what the step's templates see."""
        self._launches = launches
        self._names = names
        self._packages = packages
        self._marking = marking
        self._marked: list[Launch] = []
        self._settled: list[str] = []

    def serve_command(self, engine: str, model: str | None = None) -> str:
        launch = self._find("serve_command", engine)
        if (path := model or self._names.get("model")) is None:
            raise ExpressionError("serve_command(): the variant has no model. Give it one.")
        return f"{launch.command} {path} --port {self._names['port']} {self._flags(launch)}".rstrip()

    def device_flags(self, engine: str) -> str:
        """An engine that no recipe knows has none."""
        if engine not in self._launches and engine in self._packages:
            return ""
        return self._flags(self._find("device_flags", engine))

    def settle(self, command: str, variables: Mapping[str, str], folder: Path) -> None:
        """Take the step as it was rendered with marks. The next rendering gets the flags."""
        for number, launch in enumerate(self._marked):
            words = list(_words_beside(_mark(number), command, variables, _DEEPEST_QUOTING))
            self._settled.append(launch.flags_beside(words, folder))
        self._marking = False

    def _flags(self, launch: Launch) -> str:
        if not launch.flags:
            return ""
        if self._marking:
            self._marked.append(launch)
            return _mark(len(self._marked) - 1)
        return self._settled.pop(0) if self._settled else launch.flags

    def _find(self, function: str, engine: str) -> Launch:
        if engine not in self._launches:
            hint = suggest(str(engine), self._launches) if self._launches else "Name it in the target."
            raise ExpressionError(f"{function}(): no recipe starts {engine!r} in this environment. {hint}")
        return self._launches[engine]


def _mark(number: int) -> str:
    return f"\ue000{number}\ue001"  # Characters for private use, which no command has.


def _words_beside(mark: str, text: str, variables: Mapping[str, str], depth: int) -> Iterator[str]:
    """The words of each command that has the mark, also within `sh -c "..."` or `$(...)`."""
    for words in read_commands(text, variables):
        if mark in words:
            yield from words
        for word in words:
            if depth and mark in word and word != mark:
                inner = re.sub(r"^(?:\w+=)?(?:\$\(|`)?|`$", "", word)
                yield from _words_beside(mark, inner, variables, depth - 1)


def _by_flag(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each flag's name, with its word and those up to the next flag."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for word in words:
        if found := _FLAG.fullmatch(word):
            groups.append((found["name"].replace("_", "-"), []))
        groups[-1][1].append(word)
    return groups


def read_flags(words: Sequence[str]) -> Flags:
    return {
        name: spelled[0].partition("=")[2] or next(iter(spelled[1:]), None)
        for name, spelled in _by_flag(words)[1:]
    }


def _read_config(folder: Path, name: str | None) -> Flags:
    """A file that cannot be read is for the engine to complain of."""
    if name is None:
        return {}
    import yaml  # It is slow to import.

    with suppress(OSError, ValueError, yaml.YAMLError):
        if (file := folder / name).is_file() and isinstance(keys := yaml.safe_load(file.read_bytes()), dict):
            return {f"--{key}".replace("_", "-"): str(value) for key, value in keys.items()}
    return {}


def _number(text: str | None) -> float | None:
    found = _NUMBER.fullmatch(text or "")
    return float(found[1]) * _UNITS[found[2]] if found else None


def _least(expression: str, ours: Flags, changed: Flags) -> int | None:
    """0 if the expression reads no `changed` flag. None if one is no number above 0, such as `auto`."""
    read: list[float | None] = []

    def flag(name: str, default: float = 0) -> float:
        if name not in changed:
            return _number(ours.get(name)) or default
        read.append(_number(changed[name]))
        return read[-1] or 1

    least = Expression(expression).value({"flag": flag})
    if not isinstance(least, int | float):
        raise ExpressionError(f"a recipe's at_least must give a number, and {expression!r} does not.")
    return math.ceil(least) * bool(read) if all(read) else None
