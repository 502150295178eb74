"""Put a draft together, and save it."""

import itertools
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import locations
from harness.environment.models import shrinking, tiny
from harness.errors import UsageError
from harness.files import remove_tree
from harness.intake.drafting.commands import ChosenCommands, Emulation, Localiser, matching, select_commands
from harness.intake.drafting.layout import Layout, Variant
from harness.intake.drafting.processes import Processes, ids_by_port, name_servers
from harness.intake.drafting.releases import choose_target
from harness.intake.drafting.request_steps import choose_requests, context_for, request_steps
from harness.intake.drafting.script_step import script_step
from harness.intake.drafting.steps import (
    VARIANTS,
    DraftStep,
    Note,
    Notes,
    first_step,
    implied_variables,
    last_step,
    quote,
    unset_variables,
)
from harness.intake.finding.findings import Findings
from harness.intake.finding.requests import Request
from harness.intake.finding.setup import family_of
from harness.intake.knowledge import Family, Knowledge
from harness.intake.lookups import Lookups
from harness.loading import load_scenario
from harness.scenario.catalog import FILE_NAME
from harness.scenario.checks import plain_part
from harness.scenario.versions import Target

# The model of each variant.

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
    if not shrinking.has_weights(config):
        flags["--load-format"] = "dummy"
        frames = findings.symptom.frames if findings.symptom else ()
        if any("load" in frame.function and "weight" in frame.function for frame in frames):
            notes.say("model", "The bug is in loading weights, and this tiny model has none.", _EMULATED)
    return TinyModel(f"tiny:./{_CONFIG}", flags, {_CONFIG: shrinking.to_text(config)})


# Put a draft together.

_MOST_EMULATED_GUESS = 8


@dataclass(frozen=True)
class Draft:
    title: str
    engine: str | None
    target: Target | None
    """None unless every release is known."""
    device_count: int | None
    notes: Sequence[Note]
    files: Mapping[str, str]

    @property
    def missing(self) -> list[str]:
        return list(dict.fromkeys(note.topic for note in self.notes if note.missing))


def make_draft(findings: Findings, lookups: Lookups, knowledge: Knowledge) -> Draft:
    notes = Notes()
    target = choose_target(findings, lookups, knowledge.pairings, notes)
    kind, emulated_kind = _kinds(findings, notes)
    model = reported_model(findings, notes)
    tiny = tiny_model(findings, lookups, knowledge.families, notes)
    selection = select_commands(findings, knowledge, notes)
    requests = (
        choose_requests(findings, notes, has_client=bool(selection.clients)) if selection.servers else []
    )
    adaptations, launches = matching(knowledge, target, emulated_kind)
    emulation = Emulation(adaptations, launches, tiny.flags, context_for(requests), notes)
    localiser = Localiser(findings, knowledge, notes, ids_by_port(name_servers(selection)))

    steps = _steps(selection, requests, Processes(localiser, emulation, notes), knowledge)
    count, counts = _device_counts(findings, selection, steps, notes)
    symptom = _symptom(findings, notes)
    success = [*(check for step in steps for check in step.success), *_unseen(symptom, steps)]
    variables = unset_variables(steps, notes)
    unfinished = [bool(notes.leave_unfinished(name)) for name in VARIANTS]
    steps = [*first_step(localiser.files, variables), *steps, *[last_step()] * any(unfinished)]

    implied = implied_variables(findings, target, notes)
    variant_keys: list[dict[str, object]] = [
        {
            "hardware": {"kind": kind, "count": counts[0]},
            "model": model,
            "models": localiser.models,
            "environment": {"env": implied} if implied else {},
        },
        {
            "hardware": {"kind": emulated_kind, "count": counts[1], "emulated": True},
            "model": tiny.source,
            "models": dict.fromkeys(localiser.models, tiny.source),
            "environment": {"env": implied | emulation.env} if implied or emulation.env else {},
        },
    ]
    pairs = {name: pair for step in steps for name, pair in step.vars.items()}
    pairs |= {"unfinished": (unfinished[0], unfinished[1])} if any(unfinished) else {}
    variants = {
        name: Variant(
            {key: value for key, value in variant_keys[index].items() if value},
            {var: pair[index] for var, pair in pairs.items()},
        )
        for index, name in enumerate(VARIANTS)
    }
    title = findings.report.title or (": ".join(list(symptom.values())[:2]) or "An imported report")
    url = findings.report.url
    layout = Layout(title, url, target, variables, variants, steps, symptom, success or ["false"], notes)
    files = {name: text for step in steps for name, text in step.files.items()}
    return Draft(
        title=title,
        engine=findings.engine,
        target=target if target.pins and not target.follows_latest else None,
        device_count=count,
        notes=notes.all,
        files={**files, **tiny.files, FILE_NAME: layout.text()},
    )


def _steps(
    selection: ChosenCommands, requests: list[Request], processes: Processes, knowledge: Knowledge
) -> list[DraftStep]:
    if selection.script:
        return [
            script_step(
                selection.script, selection.offline, processes.emulation, knowledge.flags, processes.notes
            )
        ]
    if selection.offline:
        return [processes.offline(selection.offline)]
    servers = name_servers(selection)
    names = ("benchmark", "benchmark_2")
    return [
        *processes.servers(servers),
        *(
            processes.client(name, client, servers)
            for name, client in zip(names, selection.clients, strict=False)
        ),
        *request_steps(requests, servers, processes.notes),
    ]


def _kinds(findings: Findings, notes: Notes) -> tuple[str, str]:
    """The reported and the emulated kind of device."""
    if findings.kind in ("cuda", "ascend"):
        return findings.kind, findings.kind
    if findings.kind == "cpu":
        notes.say("hardware", "The report uses a CPU build, which has other code than the release.", VARIANTS)
        return "cpu", "cuda"
    if findings.kind == "other":
        notes.miss("hardware", "The report's device is neither CUDA nor Ascend. CUDA stands in.")
    else:
        notes.miss("hardware", "The report does not say which device it uses. CUDA is assumed.", ())
    return "cuda", "cuda"


def _device_counts(
    findings: Findings, selection: ChosenCommands, steps: Sequence[DraftStep], notes: Notes
) -> tuple[int | None, tuple[int, int]]:
    """What the report's command needs, if that can be told, and what each variant gets."""
    needed = [max([1, *(step.devices[index] for step in steps)]) for index in (0, 1)]
    is_opaque = (
        selection.offline and not selection.offline.program and not selection.script and needed[0] == 1
    )
    if is_opaque or not (findings.commands or findings.script):
        seen = findings.visible_count or 1
        notes.miss("hardware", f"The report does not show how many devices it needs. It is given {seen}.", ())
        return None, (seen, min(seen, _MOST_EMULATED_GUESS))
    if needed[0] != needed[1]:
        text = f"The emulated variant has {needed[1]} devices for the report's {needed[0]}."
        notes.say("hardware", text)
    return needed[0], (needed[0], needed[1])


def _symptom(findings: Findings, notes: Notes) -> dict[str, str]:
    found = findings.symptom
    if found is None:
        text = "The report has no traceback of a cause. Add a [symptom] table with `log` or `when`."
        notes.miss("symptom", text)
        return {}
    if findings.mixes_posts:
        notes.say(
            "symptom", "The error and the command are from different posts. Check that they are one bug."
        )
    if found.function is None:
        notes.miss(
            "symptom", "The report has the exception but no frame. Add `function` once you see it.", ()
        )
    keys = {
        "exception": found.exception,
        "message": plain_part(found.message or ""),
        "function": found.function,
        "log": found.log,
    }
    return {key: value for key, value in keys.items() if value}


def _unseen(symptom: Mapping[str, str], steps: Sequence[DraftStep]) -> list[str]:
    """A release that renamed the function, and swallows the error, must not pass."""
    if len(symptom.get("message", "")) < 12 or not symptom["message"].isascii():
        return []
    text = symptom["message"]
    literal = f"'{text}'" if not set(text) & set("'\\\t") else json.dumps(text)
    return [f"{literal} not in {step.id}.log" for step in steps if step.has_log]


# Put a draft into a new folder. Nothing that exists is ever written to.

_WORDS_IN_NAME = 6


def save_draft(draft: Draft, parent: Path) -> Path:
    """The folder takes the next number that no scenario here, or shipped, has."""
    if (parent / FILE_NAME).exists():
        raise UsageError(f"{parent} is a scenario already. For --out, name the folder that holds scenarios.")
    if parent.exists() and not parent.is_dir():
        raise UsageError(f"{parent} is a file. For --out, name the folder that holds scenarios.")
    parent.mkdir(parents=True, exist_ok=True)
    names = (path.name for root in (parent, locations.shipped_scenarios()) for path in root.glob("*"))
    taken = [int(found[0]) for name in names if (found := re.match(r"[0-9]{1,6}(?![^-_])", name))]
    for number in itertools.count(max(taken, default=-1) + 1):
        folder = parent / f"{number:03}-{_slug(draft)}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    try:
        for name, text in draft.files.items():  # The scenario comes last, so a half-written folder is none.
            (folder / name).write_text(text, encoding="utf-8")
        load_scenario(folder)
    except BaseException:
        remove_tree(folder)
        raise
    return folder


def _slug(draft: Draft) -> str:
    title = re.sub("['\u0300-\u036f]", "", unicodedata.normalize("NFKD", draft.title).lower())
    words = dict.fromkeys(re.findall(r"[a-z0-9]+", f"{draft.engine or ''} {title}"))
    return "-".join(word[:20] for word in itertools.islice(words, _WORDS_IN_NAME)) or "report"
