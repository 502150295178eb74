"""Choose the emulated variant's model: the report's own if it is small, or else the nearest tiny one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.environment.models import origins, schemes, shrinking, tiny
from harness.environment.models.families import known_types, type_by_name, type_of_class
from harness.intake.drafting.steps import EMULATED, Notes, quote
from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.intake.finding.setup import family_of
from harness.intake.knowledge import Knowledge
from harness.intake.lookups import Lookups

CONFIG = "config.json"
_SMALL = 300_000_000  # Bytes of weights.
_BRING_THEIR_CODE = ("deepseek_v2", "deepseek_v3", "deepseek_v32")
_NO_MAKER = "the package index has no transformers, which makes tiny models"


@dataclass(frozen=True)
class Wants:
    """What the report's command asks of its model."""

    quantisation: str | None = None
    head: str | None = None
    trusts_code: bool = False
    has_companions: bool = False
    """A draft model or an adapter, which only a tiny model can be given."""


@dataclass(frozen=True)
class StandIn:
    base: str
    suffixes: Mapping[str, str] = field(default_factory=dict)
    """By kind: `quantisation`, `head` and `remote`."""
    model_type: str | None = None
    """None unless it is known to be that of the report's model."""
    config: Mapping[str, Any] | None = None
    """The real model's."""
    lacks_quantisation: bool = False
    flags: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def source(self) -> str:
        return "+".join([self.base, *filter(None, self.suffixes.values())])

    @property
    def is_tiny(self) -> bool:
        return self.base.startswith("tiny:")

    def companion(self, suffix: str) -> str:
        """With no suffix, the model itself."""
        if not suffix:
            return self.source
        kept = ("head",) if suffix == "lora" else ("quantisation", "remote") if suffix == "draft" else ()
        return "+".join(filter(None, [self.base, *(self.suffixes.get(kind) for kind in kept), suffix]))


def task_of(start: Command, findings: Findings) -> str | None:
    """What the model is for, if that is not to generate text."""
    named = origins.head_by_name(findings.hub_id or findings.model or "")
    asked = (start.value("--task") or start.value("--convert") or "").replace("embedding", "embed")
    if asked in ("embed", "score", "classify", "reward", "transcription"):
        return asked
    if start.has("--is-embedding") or start.value("--runner") == "pooling":
        return named or ("score" if "rerank" in (findings.model or "").lower() else "embed")
    return None if asked == "generate" else named


def choose_stand_in(
    findings: Findings, wants: Wants, lookups: Lookups, knowledge: Knowledge, notes: Notes
) -> StandIn:
    config, hub_id = lookups.config if isinstance(lookups.config, dict) else None, findings.hub_id
    if config and hub_id and 0 < (lookups.weights or 0) <= _SMALL and not wants.has_companions:
        notes.say("model", f"{hub_id} is small, so the emulated variant uses it as it is.")
        return StandIn(hub_id, model_type=str(config.get("model_type")), config=config)
    problem = lookups.hub_problem
    model_type = _type_of(config) if config else _type_by_name(findings, knowledge)
    if config and not (model_type and lookups.has_transformers):
        try:
            return _shrunk_here(config, findings, wants, knowledge, notes)
        except ValueError as error:
            problem = str(error)
    quantisation, is_own = _quantisation(findings, config, wants, knowledge, notes)
    lacks = quantisation is None
    if model_type and lookups.has_transformers:
        # Under its own name, a model is made from its config as soon as the Hub serves that.
        is_named = hub_id is not None and not lacks and bool(config or type_by_name(hub_id))
        named_head = origins.head_by_name(hub_id or findings.model or "")
        brings_code = "auto_map" in config if config else model_type in _BRING_THEIR_CODE
        suffixes = {
            "quantisation": "" if is_named and is_own else quantisation or "",
            "head": ("" if is_named and (config or named_head) else wants.head or named_head or ""),
            "remote": "remote" * (wants.trusts_code and brings_code and not known_types()[model_type]),
        }
        chosen = StandIn(f"tiny:{hub_id if is_named else model_type}", suffixes, model_type, config, lacks)
        if not config:
            notes.say("model", f"{chosen.source} has the default config of {model_type}, since {problem}.")
        return chosen
    wanted = (model_type or "").replace("_", "-")
    name = wanted if wanted in tiny.NAMES else "deepseek-v2" if wanted.startswith("deepseek") else "llama"
    problem = _NO_MAKER if model_type else f"{problem}, and the report does not tell its type"
    if name == wanted:
        notes.say(
            "model",
            f"The built-in tiny:{name} has the model's architecture. No closer one is made: {problem}.",
        )
    else:
        advice = "If it matters, name the type, as in tiny:qwen3."
        notes.say(
            "model",
            f"tiny:{name} may have another architecture than the model: {problem}. {advice}",
            EMULATED,
        )
    head = (wants.head or "") * lookups.has_transformers
    return StandIn(
        f"tiny:{name}",
        {"quantisation": quantisation or "", "head": head},
        model_type if name == wanted else None,
        lacks_quantisation=lacks,
        flags={"--trust-remote-code": ""} if name == "deepseek-v2" else {},
    )


def _type_of(config: Mapping[str, Any]) -> str | None:
    classes = config.get("architectures")
    named = str(config.get("model_type"))
    return (
        named
        if named in known_types()
        else type_of_class(str(classes[0]))
        if isinstance(classes, list) and classes
        else None
    )


def _type_by_name(findings: Findings, knowledge: Knowledge) -> str | None:
    """A path may have the name in any of its last parts, as in Qwen3-8B/checkpoint-500."""
    parts = (findings.hub_id or findings.model or "").strip("/").split("/")
    names = [findings.hub_id or "", *reversed(parts[-3:])]
    names += (
        name[found.start() :]
        for name in names[:2]
        for found in re.finditer(r"(?<=[-_])[A-Za-z]{4}", name[:100])
    )
    families = (family.model_type for name in names if (family := family_of(name, knowledge.families)))
    guesses = (type_by_name(name[:100]) for name in names if name)
    found = (*families, next(guesses, None), findings.clues.model_type, *guesses)
    return next((name for name in found if name in known_types()), None)


def _quantisation(
    findings: Findings, config: Mapping[str, Any] | None, wants: Wants, knowledge: Knowledge, notes: Notes
) -> tuple[str | None, bool]:
    """Give the suffix, or None if the format cannot be made. And whether the model says so by itself."""
    asked = wants.quantisation or findings.clues.quantisation
    try:
        if config and (own := config.get("quantization_config")):
            schemes.read_scheme(own)
            return knowledge.quantisations.get(own.get("quant_method")) or "fp8", True
        if not config and (named := origins.quantisation_by_name(findings.hub_id or findings.model or "")):
            return named, True
        if asked and asked.lower() not in (*knowledge.quantisations, "none"):
            raise ValueError(f"the format {quote(asked)}")
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        notes.say("model", f"The tiny model is not quantised: it would lose {error}.", EMULATED)
        return None, False
    # With no flag, the log can name only the format of the checkpoint.
    is_stored = asked == "fp8" and not wants.quantisation
    return "fp8" if is_stored else knowledge.quantisations.get((asked or "").lower(), ""), False


def _shrunk_here(
    original: Mapping[str, Any], findings: Findings, wants: Wants, knowledge: Knowledge, notes: Notes
) -> StandIn:
    """For a type that transformers does not make. Raises ValueError."""
    config = shrinking.shrink(dict(original))
    has_weights = shrinking.has_weights(config)
    quantisation = _quantisation(findings, original, wants, knowledge, notes)[0]
    if quantisation and not has_weights:
        notes.say("model", "The tiny model is not quantised, because it has no weights.", EMULATED)
        quantisation = None
    notes.say("model", f"{CONFIG} is the config of {findings.hub_id}, shrunk to two small layers.")
    flags = {"--trust-remote-code": ""} if shrinking.remote_class(config) else {}
    return StandIn(
        f"tiny:./{CONFIG}",
        {"quantisation": quantisation or ""},
        str(config["model_type"]),
        config,
        quantisation is None,
        flags | ({} if has_weights else {"--load-format": "dummy"}),
        {CONFIG: shrinking.to_text(config)},
    )
