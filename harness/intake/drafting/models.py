"""The model of each variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.intake.drafting.notes import Notes, quote
from harness.intake.finding import Findings
from harness.intake.finding.model_names import family_of
from harness.intake.knowledge import Family
from harness.intake.lookups import Lookups
from harness.models import shrinking, shrunk, tiny

_CONFIG = "config.json"
_EMULATED = ("emulated",)


@dataclass(frozen=True)
class TinyModel:
    source: str
    flags: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


def reported_model(findings: Findings, notes: Notes) -> str:
    """Never the report's own path: a stranger must not choose which folder a cell is given."""
    name, hub_id = findings.model, findings.hub_id
    if hub_id is None:
        said = (
            f"The report's model {quote(name)} has no clear Hub id" if name else "The report names no model"
        )
        notes.miss("model", f"{said}. Give one for ./model, or put the model in that folder.", ())
    elif hub_id != name:
        notes.say("model", f"The report's {quote(name)} is taken to be {hub_id}, by its name.")
    return hub_id or "./model"


def tiny_model(findings: Findings, lookups: Lookups, families: Sequence[Family], notes: Notes) -> TinyModel:
    problem = lookups.hub_problem
    if lookups.config is not None:
        try:
            return _from_config(lookups.config, findings, notes)
        except ValueError as error:
            problem = str(error)
    family = family_of(findings.hub_id or "", families)
    wanted = family.model_type.replace("_", "-") if family else ""
    name = wanted if wanted in tiny.NAMES else "deepseek-v2" if wanted.startswith("deepseek") else "llama"
    why = f"The model's config could not be shrunk: {problem}. " if findings.hub_id else ""
    if name == wanted:
        notes.say("model", f"{why}The built-in tiny:{name} has the same architecture.")
    else:
        advice = f"If that matters, put the model's {_CONFIG} here and use tiny:./{_CONFIG}."
        notes.say("model", f"{why}tiny:{name} may have another architecture. {advice}", _EMULATED)
    return TinyModel(f"tiny:{name}", {"--trust-remote-code": ""} if name == "deepseek-v2" else {})


def _from_config(original: object, findings: Findings, notes: Notes) -> TinyModel:
    config = shrinking.shrink(original)
    if isinstance(original, dict) and (key := shrinking.quantisation(original)):
        notes.say("model", f"The tiny model is not quantised: it lacks {quote(key)}.", _EMULATED)
    notes.say("model", f"{_CONFIG} is the config of {findings.hub_id}, shrunk to two small layers.")
    flags = {"--trust-remote-code": ""} if shrinking.remote_class(config) else {}
    if not shrunk.has_weights(config):
        flags["--load-format"] = "dummy"
        frames = findings.symptom.frames if findings.symptom else ()
        if any("load" in frame.function and "weight" in frame.function for frame in frames):
            notes.say("model", "The bug is in loading weights, and this tiny model has none.", _EMULATED)
    return TinyModel(f"tiny:./{_CONFIG}", flags, {_CONFIG: shrinking.to_text(config)})
