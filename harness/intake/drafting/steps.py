"""The parts of a draft: notes, steps and variables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from harness.intake import marks
from harness.intake.finding.command import Flag
from harness.intake.finding.findings import Findings
from harness.scenario.versions import Target

# What the user has to know about a draft.

Topic = Literal[
    "engine", "version", "hardware", "model", "command", "file", "variable", "request", "symptom", "success"
]
VARIANTS = ("reported", "emulated")
_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class Note:
    topic: Topic
    text: str
    missing: bool
    """The report does not say it."""
    unfinished: tuple[str, ...]
    """The variants that could pass although the bug is there."""


@dataclass
class Notes:
    all: list[Note] = field(default_factory=list)

    def say(self, topic: Topic, text: str, unfinished: tuple[str, ...] = ()) -> None:
        self._add(Note(topic, text, False, unfinished))

    def miss(self, topic: Topic, text: str, unfinished: tuple[str, ...] = VARIANTS) -> None:
        self._add(Note(topic, text, True, unfinished))

    def _add(self, note: Note) -> None:
        if note not in self.all:
            self.all.append(note)

    def about(self, *topics: Topic) -> list[str]:
        return ["MISSING: " * note.missing + note.text for note in self.all if note.topic in topics]

    def leave_unfinished(self, variant: str) -> list[Topic]:
        return list(dict.fromkeys(note.topic for note in self.all if variant in note.unfinished))


def quote(text: object) -> str:
    """A report's text within a note: short, on one line, and with nothing unprintable."""
    line = "".join(c if c.isprintable() else " " for c in marks.shown(str(text))[: _LONGEST_QUOTE + 1])
    return f"`{line[:_LONGEST_QUOTE]}{'...' * (len(line) > _LONGEST_QUOTE)}`"


# A step of a draft, with what it adds to the rest of the scenario.


@dataclass
class DraftStep:
    keys: dict[str, object]
    comment: str = ""
    success: list[str] = field(default_factory=list)
    vars: dict[str, tuple[object, object]] = field(default_factory=dict)
    """Each with its reported and its emulated value. Vars are never rendered, so they hold no template."""
    files: dict[str, str] = field(default_factory=dict)
    devices: tuple[int, int] = (0, 0)
    """How many the reported and the emulated variant need for it."""

    @property
    def id(self) -> str:
        return str(self.keys["id"])

    @property
    def has_log(self) -> bool:
        return bool({"serve", "run"} & set(self.keys)) and "helper" not in self.keys

    def command(
        self, head: Sequence[str], reported: Sequence[Flag], emulated: Sequence[Flag], var: str
    ) -> str:
        """Spell the flags that the variants share, and keep the others in `var`."""
        shared = [flag for flag in reported if flag in emulated or marks.has_template("".join(flag.words))]
        words = [*map(marks.shell_word, head), _spell(shared)]
        own = [
            _spell(
                [flag for flag in flags if flag not in shared and not marks.has_template("".join(flag.words))]
            )
            for flags in (reported, emulated)
        ]
        if any(own):
            self.vars[var] = (own[0], own[1])
            words.append(marks.template(var))
        return " ".join(filter(None, words))


def _spell(flags: Sequence[Flag]) -> str:
    return " ".join(marks.shell_word(word) for flag in flags for word in flag.words)


# Helper steps that end a cell in `error`, so that a gap in a draft is never taken for a verdict.

_MOST_CHECKS = 40


def unset_variables(steps: Sequence[DraftStep], notes: Notes) -> list[str]:
    texts = [str(step.keys.get(key, "")) for step in steps for key in ("serve", "run")]
    texts += [
        value for step in steps for pair in step.vars.values() for value in pair if isinstance(value, str)
    ]
    names = list(dict.fromkeys(name for text in texts for name in marks.variables_in(text)))[:_MOST_CHECKS]
    if names:
        notes.miss("variable", f"The report gives no value for {', '.join(names)}. Set each under `env`.", ())
    return names


def first_step(files: Sequence[str], variables: Sequence[str]) -> list[DraftStep]:
    checks = [
        *(f"ls -d {marks.shell_word(file)}" for file in list(dict.fromkeys(files))[:_MOST_CHECKS]),
        *(f': "${{{name}:?is not set}}"' for name in variables),
    ]
    comment = "Without these, the engine would be blamed for what the scenario lacks."
    return [DraftStep({"id": "needs", "helper": True, "run": " && ".join(checks)}, comment)] if checks else []


def last_step() -> DraftStep:
    comment = (
        "While a variant is unfinished it can reproduce the bug, but it cannot pass: "
        "the gaps noted in this file may be why the bug did not show."
    )
    say = "echo 'The draft is unfinished: see its notes, then set unfinished = false.' >&2; exit 1"
    return DraftStep({"id": "unfinished_draft", "if": "unfinished", "helper": True, "run": say}, comment)


# Variables that a report does not show, but that its traceback proves were set.

_V1_BY_DEFAULT = {"vllm": Version("0.8.0"), "vllm-ascend": Version("0.9.2rc1")}


def implied_variables(findings: Findings, target: Target, notes: Notes) -> dict[str, str]:
    frames = findings.symptom.frames if findings.symptom else ()
    must_ask = any(target.versions.get(name, since) < since for name, since in _V1_BY_DEFAULT.items())
    is_shown = any("VLLM_USE_V1" in command.env for command in findings.commands)
    if is_shown or not must_ask or not any("vllm/v1/" in frame.file for frame in frames):
        return {}
    notes.say(
        "command", "The traceback is from vLLM's V1 engine, which this release needs VLLM_USE_V1=1 for."
    )
    return {"VLLM_USE_V1": "1"}
