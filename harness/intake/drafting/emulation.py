"""Apply images/intake/emulated.toml: the emulated variant's device, its flags and its gaps."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from harness import emulator
from harness.intake import marks
from harness.intake.drafting.stand_ins import StandIn
from harness.intake.drafting.steps import EMULATED, VARIANTS, Notes, quote
from harness.intake.finding.command import Flag
from harness.intake.finding.findings import Findings
from harness.intake.knowledge import Adaptation, Knowledge
from harness.scenario.versions import Target, any_matches
from harness.tracebacks.causes import engine_file

_NEWEST = Version("9999")
_USUAL_CONTEXT = 1024  # That of `device_flags()`.
_LENGTHS = {"vllm": "--max-model-len", "sglang": "--context-length"}
_LONGER_CONTEXT = {
    "vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",
}
_MOST_NAMED_DEVICES = 8
_WITHOUT_ITS_FILE = ("--chat-template",)


@dataclass(frozen=True)
class Emulation:
    findings: Findings
    adaptations: Sequence[Adaptation]
    stand_in: StandIn
    profile: str | None
    tokens: int
    """A context that holds the report's requests."""
    lacking: Collection[str]
    """The files that the report names and does not hold."""
    notes: Notes
    env: dict[str, str]

    @classmethod
    def of(
        cls,
        findings: Findings,
        target: Target,
        kind: str,
        stand_in: StandIn,
        tokens: int,
        lacking: Collection[str],
        knowledge: Knowledge,
        notes: Notes,
    ) -> Self:
        versions = {pin.name: pin.version or _NEWEST for pin in target.pins}
        models = (None, "tiny" if stand_in.is_tiny else None, None if stand_in.model_type else "other")
        fitting = [
            item
            for item in knowledge.adaptations
            if item.kind in (None, kind) and item.model in models and any_matches(item.when, versions)
            if not item.types or item.types.fullmatch(stand_in.model_type or "")
        ]
        env = {name: value for item in fitting for name, value in item.env.items()}
        _note_limits(findings, stand_in, knowledge, notes)
        return cls(findings, fitting, stand_in, _profile(findings, kind, notes), tokens, lacking, notes, env)

    @property
    def engine(self) -> str:
        return "sglang" if self.findings.engine == "sglang" else "vllm"

    def adapt(self, flags: Sequence[Flag]) -> list[Flag]:
        """For a program that starts an engine."""
        adapted = list(flags)
        for item in self.adaptations:
            adapted = [new for flag in adapted if (new := self._changed(flag, item))]
            given = {flag.name for flag in adapted}
            wanted = {name: value for name, value in item.default.items() if name not in given} | item.set
            # Tables from earlier releases have TOKENS for the context, and BLOCKS for what recipes now size.
            sized = {name: value.replace("TOKENS", str(self.tokens)) for name, value in wanted.items()}
            adapted = with_flags(adapted, {name: value for name, value in sized.items() if value != "BLOCKS"})
        if self.stand_in.lacks_quantisation:
            adapted = [flag for flag in adapted if flag.name != "--quantization"]
        adapted = self.runnable(adapted)
        return with_flags(adapted, self._context(adapted) | self._dtype(adapted) | dict(self.stand_in.flags))

    def runnable(self, flags: Sequence[Flag]) -> list[Flag]:
        """Leave out what the report gives no value for, so that the rest can be tried."""
        kept = []
        for flag in flags:
            lacks_file = flag.name in _WITHOUT_ITS_FILE and set(flag.values) <= set(self.lacking)
            if marks.has_template("".join(flag.words)) or not (
                marks.variables_in("".join(flag.words)) or lacks_file
            ):
                kept.append(flag)
            else:
                text = f"The emulated variant leaves out {quote(' '.join(flag.words))}: the report lacks it."
                self.notes.say("file" if lacks_file else "variable", text, EMULATED)
        return kept

    def _changed(self, flag: Flag, item: Adaptation) -> Flag | None:
        value = "".join(flag.values)
        number = int(value) if re.fullmatch("[0-9]{1,9}", value) else None
        is_named = self._is_named(flag) and not item.model
        if flag.name in item.drop and value not in item.unless and not is_named:
            if item.may_hide_bug:
                text = f"The emulated variant leaves out {quote(' '.join(flag.words))}. {item.why}"
                self.notes.say("model" if item.model else "hardware", text, EMULATED)
            return None
        most = item.at_most.get(flag.name)
        if most is None or (number is not None and number <= most):
            return flag
        if is_named and number is not None and ("parallel" not in flag.name or number <= _MOST_NAMED_DEVICES):
            return flag
        return Flag(flag.name, (flag.words[0].partition("=")[0], str(most)))

    def _is_named(self, flag: Flag) -> bool:
        said = self.findings.symptom.said if self.findings.symptom else ""
        words = "[-_ ]".join(map(re.escape, flag.name.removeprefix("--").split("-")))
        numbers = [rf"\b{value}\b" for value in flag.values if re.fullmatch("[0-9]{3,9}", value)]
        return bool(flag.name) and re.search("|".join([words, *numbers]), said) is not None

    def _context(self, flags: Sequence[Flag]) -> dict[str, str]:
        name, config = _LENGTHS[self.engine], self.stand_in.config or {}
        given = next((flag for flag in flags if flag.name == name), None)
        if given is None:
            sizes = (config.get(key) for key in ("max_position_embeddings", "n_positions"))
            most = next((size for size in sizes if isinstance(size, int) and size > 0), self.tokens)
            length = min(self.tokens, most)
            given = None if length == _USUAL_CONTEXT else Flag(name, (name, str(length)))
        # A type's default config may have a shorter context than the real model.
        if given and self.stand_in.is_tiny and not self._is_named(given):
            self.env[_LONGER_CONTEXT[self.engine]] = "1"
        return {name: given.values[0]} if given and given.values else {}

    def _dtype(self, flags: Sequence[Flag]) -> dict[str, str]:
        """With no config from the Hub, only the log or the card tells what `auto` came to."""
        given = next((flag.values for flag in flags if flag.name == "--dtype"), ("auto",))
        said = self.findings.symptom.said if self.findings.symptom else ""
        if given != ("auto",) or self.stand_in.config or re.search(r"(?i)bfloat16|bf16", said):
            return {}
        is_old = self.profile is not None and (0, 0) < tuple(emulator.PROFILES[self.profile].capability) < (
            8,
            0,
        )
        dtype = self.findings.clues.dtype or ("float16" if is_old else None)
        return {"--dtype": dtype} if dtype in ("float16", "float32") else {}


def with_flags(flags: Sequence[Flag], wanted: Mapping[str, str]) -> list[Flag]:
    """An empty value stands for a flag that takes none."""
    made = {name: Flag(name, (name, value) if value else (name,)) for name, value in wanted.items()}
    kept = [flag for flag in flags if flag.name not in made or flag.values == made[flag.name].values]
    return [*kept, *(flag for name, flag in made.items() if all(other.name != name for other in kept))]


def _profile(findings: Findings, kind: str, notes: Notes) -> str | None:
    card = findings.clues.card
    if card is None or card.kind != kind or findings.kind != kind:
        return None
    if card.differs:
        text = f"No profile has the report's card, and the engine takes other paths on the {card.profile}."
        notes.doubt("hardware", text, EMULATED)
    return card.profile


def _note_limits(findings: Findings, stand_in: StandIn, knowledge: Knowledge, notes: Notes) -> None:
    if words := findings.clues.not_at_once:
        text = f"The report says {quote(words)}. Such a bug may need more requests or `attempts`."
        notes.doubt("request", text, VARIANTS)
    if findings.symptom is None:
        return
    places = [f"{file}:{frame.function}" for frame in findings.symptom.frames if (file := engine_file(frame))]
    for limit in knowledge.limits:
        is_said = limit.said and limit.said.search(findings.symptom.said.partition("\n")[0])
        is_there = limit.frames and any(map(limit.frames.search, places[-3:]))
        if (is_said or is_there) and (stand_in.is_tiny or not limit.model):
            notes.doubt("symptom", limit.why, EMULATED)
