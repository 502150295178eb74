"""A command from a report: its program, flags and variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.intake import marks
from harness.intake.finding.sites import Place, Site
from harness.intake.knowledge import Flags, Knowledge, Program, Role

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?:=.*)?", re.DOTALL | re.ASCII)
_PYTHON = re.compile(r"python[\d.]*")
_OWN_MODULE = re.compile(r"(vllm|sglang)(?:_\w+)?(?:\.\w+)+", re.ASCII)
_SCRIPT = re.compile(r"[\w./~+-]*\w\.py")
_NO_TRIGGER = re.compile(r"collect[-_]env|check_env|\bsetup\.py|use_existing_torch|-packages/")
_NOT_PROSE = re.compile(r"[/\d_=\ue000]|\w[-.]\w")
_MOST_WORDS = 400
LONGEST_ARGUMENTS = 8000
RAY_START = ("ray", "start")


@dataclass(frozen=True)
class Flag:
    name: str
    """Its usual spelling. Empty for an argument that is no flag."""
    words: tuple[str, ...]

    @property
    def values(self) -> tuple[str, ...]:
        if not self.name:
            return self.words
        _, equals, attached = self.words[0].partition("=")
        return (attached, *self.words[1:]) if equals else self.words[1:]


@dataclass(frozen=True)
class Command:
    head: tuple[str, ...]
    """Such as `vllm serve`, `python -m MODULE` or `python SCRIPT`."""
    flags: tuple[Flag, ...]
    program: Program | None
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[str, str] = field(default_factory=dict)
    """For a container: the host's path, by the path inside."""
    outer_port: int | None = None
    whole: bool = True
    """False if more flags followed the point at which it seemed to end."""
    works: bool = field(default=False, compare=False)
    """The reporter says so, and shows it for comparison."""
    site: Site = field(default_factory=Site, compare=False)
    place: Place = field(default_factory=Place, compare=False)

    @property
    def role(self) -> Role | None:
        return self.program.role if self.program else None

    @property
    def script(self) -> str | None:
        return self.head[-1] if self.head[-1].endswith(".py") else None

    @property
    def engine(self) -> str | None:
        module = None if self.script else _OWN_MODULE.fullmatch(self.head[-1])
        return self.program.engine if self.program else module[1] if module else None

    @property
    def model_flag(self) -> Flag | None:
        names = ("", "--model") if self.program and self.program.model_first else ("--model",)
        return next((flag for name in names for flag in self.flags if flag.name == name), None)

    @property
    def model(self) -> str | None:
        return next(iter(self.model_flag.values), None) if self.model_flag else None

    @property
    def port(self) -> int | None:
        return self.number("--port") or (self.program.port if self.program else None)

    def value(self, name: str) -> str | None:
        return next(
            (flag.values[0] for flag in reversed(self.flags) if flag.name == name and flag.values), None
        )

    def has(self, name: str) -> bool:
        return any(flag.name == name for flag in self.flags)

    def number(self, name: str) -> int | None:
        value = self.value(name) or ""
        return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else None

    def __str__(self) -> str:
        words = (*self.head, *(word for flag in self.flags for word in flag.words))
        front = (f"{name}={marks.shell_word(value)}" for name, value in self.env.items())
        return " ".join([*front, *map(marks.shell_word, words)])


def make_command(words: Sequence[str], env: Mapping[str, str], knowledge: Knowledge) -> Command | None:
    """None unless the words start one of an engine's programs, a script or a node of Ray."""
    head, rest = _split_head(list(words[:_MOST_WORDS]))
    if not head or _NO_TRIGGER.search(head[-1]) or sum(map(len, words)) > LONGEST_ARGUMENTS:
        return None
    flags = _read_flags(rest, knowledge)
    whole = sum(bool(_FLAG.fullmatch(word)) for word in rest) <= sum(bool(flag.name) for flag in flags)
    command = Command(head, flags, knowledge.program(head), env, whole=whole and len(words) <= _MOST_WORDS)
    if command.has("--help") or command.has("-h") or (command.role == "server" and not command.flags):
        return None  # Only a mention.
    return command


def _split_head(words: list[str]) -> tuple[tuple[str, ...], list[str]]:
    name = words[0].rpartition("/")[2] if words else ""
    if (name, *words[1:2]) == RAY_START:
        return RAY_START, words[2:]
    if name in ("vllm", "sglang"):
        length = {"serve": 2, "run-batch": 2, "bench": 3}.get("".join(words[1:2]), 0)
        valid = 0 < length <= len(words) and re.fullmatch(r"[a-z-]+", words[length - 1])
        return ((name, *words[1:length]), words[length:]) if valid else ((), [])
    rest = words[1:] if _PYTHON.fullmatch(name) else []
    while rest and rest[0] in ("-u", "-B", "-O"):
        rest = rest[1:]
    if rest[:1] == ["-m"] and rest[1:] and _OWN_MODULE.fullmatch(rest[1]):
        return ("python", *rest[:2]), rest[2:]
    if rest and _SCRIPT.fullmatch(rest[0]):
        if module := re.search(r"vllm/entrypoints/[\w/]+(?=\.py)", rest[0], re.ASCII):
            return ("python", "-m", module[0].replace("/", ".")), rest[1:]
        return ("python", rest[0]), rest[1:]
    return (), []


def _read_flags(words: list[str], knowledge: Knowledge) -> tuple[Flag, ...]:
    """Stop where the prose around a command goes on."""
    known = knowledge.flags
    flags: list[Flag] = []
    for position, word in enumerate(words):
        following = words[position + 1 : position + 2]
        ends_sentence = re.search(r"\w[.,]$", word) and not any(map(_FLAG.fullmatch, following))
        word = word[:-1] if ends_sentence else word
        last = flags[-1] if flags else None
        if word in ("...", "\u2026"):
            continue
        if _FLAG.fullmatch(word):
            flags.append(Flag(known.canonical(word), (word,)))
        elif last and _belongs_to(last, word, words[position + 1 : position + 4], known):
            flags[-1] = Flag(last.name, (*last.words, word))
        elif flags and not word[:1].isascii():
            break
        elif _is_value(word) or (not flags and any(map(_FLAG.fullmatch, following))):
            flags.append(Flag("", (word,)))
        else:
            break
        if ends_sentence:
            break
    return tuple(flags)


def _belongs_to(flag: Flag, word: str, following: list[str], known: Flags) -> bool:
    if flag.name and not flag.values:
        return not known.switch.search(flag.name) or word.lower() in ("true", "false")
    return flag.name in known.several and (_is_value(word) or any(map(_FLAG.fullmatch, following)))


def _is_value(word: str) -> bool:
    return _NOT_PROSE.search(word) is not None
