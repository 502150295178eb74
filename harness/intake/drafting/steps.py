"""The parts of a draft: notes, steps and variables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.version import Version

from harness.intake import marks
from harness.intake.finding import setup
from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.scenario.versions import Target

# What the user has to know about a draft.

Topic = Literal[
    "engine", "version", "hardware", "model", "command", "file", "variable", "request", "symptom", "success"
]
VARIANTS = ("reported", "emulated")
EMULATED = ("emulated",)
ALL_HOSTS = "all_hosts"
"""The var that is false if the variant has fewer hosts than the report."""
_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class Note:
    topic: Topic
    text: str
    missing: bool
    """The report does not say it."""
    unfinished: tuple[str, ...]
    """The variants that lack something of the report, and so could pass or fail for that reason."""
    doubtful: tuple[str, ...] = ()
    """The variants that lack nothing that is known, and still may not show such a bug."""


@dataclass
class Notes:
    all: list[Note] = field(default_factory=list)

    def say(self, topic: Topic, text: str, unfinished: tuple[str, ...] = ()) -> None:
        self._add(Note(topic, text, False, unfinished))

    def miss(self, topic: Topic, text: str, unfinished: tuple[str, ...] = VARIANTS) -> None:
        self._add(Note(topic, text, True, unfinished))

    def doubt(self, topic: Topic, text: str, variants: tuple[str, ...]) -> None:
        self._add(Note(topic, text, False, (), variants))

    def _add(self, note: Note) -> None:
        if note not in self.all:
            self.all.append(note)

    def about(self, *topics: Topic) -> list[str]:
        return [
            "MISSING: " * note.missing + note.text
            for note in self.all
            if note.topic in topics and (note.missing or not (note.unfinished or note.doubtful))
        ]

    def gaps(self, variant: str) -> list[str]:
        return [note.text for note in self.all if variant in note.unfinished]

    def doubts(self, variant: str) -> list[str]:
        return [note.text for note in self.all if variant in note.doubtful]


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
    files: dict[str, str | bytes] = field(default_factory=dict)
    devices: tuple[int, int] = (0, 0)
    """How many the reported and the emulated variant need for it, on its host."""

    @property
    def id(self) -> str:
        return str(self.keys["id"])

    @property
    def has_log(self) -> bool:
        """Whether it has a log of the engine, in both variants."""
        return bool({"serve", "run"} & set(self.keys)) and not {"helper", "if"} & set(self.keys)

    def host_count(self, variant: int) -> int:
        """How many hosts the variant needs for it."""
        host = self.keys.get("host")
        return host + 1 if isinstance(host, int) and not (variant and "if" in self.keys) else 1

    def words(self, variant: int) -> str:
        """Its command, with the variant's vars."""
        own = (str(pair[variant]) for pair in self.vars.values())
        return " ".join([str(self.keys.get("serve") or self.keys.get("run") or ""), *own])


def step_env(command: Command) -> dict[str, object]:
    env = {
        name: value
        for name, value in command.env.items()
        if not setup.is_visibility(name) and not marks.variables_in(value)
    }
    return {"env": env} if env else {}


# A helper step that ends a cell in `error` before the engine can be blamed for what the scenario lacks.

_MOST_CHECKS = 40


def unset_variables(steps: Sequence[DraftStep], variant: int) -> list[str]:
    names = (name for step in steps for name in marks.variables_in(step.words(variant)))
    return list(dict.fromkeys(names))[:_MOST_CHECKS]


def first_steps(steps: Sequence[DraftStep], files: Sequence[str]) -> list[DraftStep]:
    """`needs` is for both variants, and `reported_needs` for what only that one uses."""
    reported, emulated = (_checks(steps, files, variant) for variant in (0, 1))
    comment = "Without these, the engine would be blamed for what the scenario lacks."
    own = " && ".join(check for check in reported if check not in emulated)
    made = [
        DraftStep({"id": "needs", "helper": True, "run": " && ".join(emulated)}, comment),
        DraftStep(
            {"id": "reported_needs", "if": "as_reported", "helper": True, "run": own},
            comment * (not emulated),
            vars={"as_reported": (True, False)},
        ),
    ]
    return [step for step in made if step.keys["run"]]


def _checks(steps: Sequence[DraftStep], files: Sequence[str], variant: int) -> list[str]:
    text = " ".join(step.words(variant) for step in steps)
    used = [word for word in dict.fromkeys(map(marks.shell_word, files)) if word in text]
    return [
        *(f"ls -d {word}" for word in used[:_MOST_CHECKS]),
        *(f': "${{{name}:?is not set}}"' for name in unset_variables(steps, variant)),
    ]


# Variables that a report does not show, but that its traceback proves were set.

_V1_BY_DEFAULT = {"vllm": Version("0.8.0"), "vllm-ascend": Version("0.9.2rc1")}
_V0_GONE = Version("0.11.0")
_V0_FILE = re.compile(
    r"vllm/(?:engine/multiprocessing/engine|worker/(?:worker|\w*model_runner)|core/scheduler)\.py"
)


def implied_variables(findings: Findings, target: Target, notes: Notes) -> dict[str, str]:
    frames = findings.symptom.frames if findings.symptom else ()
    must_ask = any(target.versions.get(name, since) < since for name, since in _V1_BY_DEFAULT.items())
    is_shown = any("VLLM_USE_V1" in command.env for command in findings.commands)
    is_v1 = any("vllm/v1/" in frame.file for frame in frames)
    is_v0 = not is_v1 and any(_V0_FILE.search(frame.file) for frame in frames)
    if is_v0 and not (is_shown or must_ask) and target.versions.get("vllm", _V0_GONE) < _V0_GONE:
        notes.say(
            "command", "The traceback is from vLLM's V0 engine, so the draft asks for that where it exists."
        )
        return {"VLLM_USE_V1": f"{{{{ 1 if installed('vllm>={_V0_GONE}') else 0 }}}}"}
    if is_shown or not must_ask or not is_v1:
        return {}
    notes.say(
        "command", "The traceback is from vLLM's V1 engine, which this release needs VLLM_USE_V1=1 for."
    )
    return {"VLLM_USE_V1": "1"}
