"""Put a draft together, and save it."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.errors import UsageError
from harness.files import remove_tree
from harness.intake.drafting import examples
from harness.intake.drafting.commands import ChosenCommands, select_commands
from harness.intake.drafting.dependencies import pin_transformers
from harness.intake.drafting.emulation import Emulation
from harness.intake.drafting.layout import Layout, Variant
from harness.intake.drafting.localising import Localiser
from harness.intake.drafting.processes import Processes, name_servers
from harness.intake.drafting.releases import choose_target
from harness.intake.drafting.request_steps import choose_requests, context_for, request_steps
from harness.intake.drafting.script_step import further_models, script_flags, script_step
from harness.intake.drafting.spelling import Speller
from harness.intake.drafting.stand_ins import StandIn, Wants, choose_stand_in, task_of
from harness.intake.drafting.steps import (
    EMULATED,
    VARIANTS,
    DraftStep,
    Note,
    Notes,
    first_steps,
    implied_variables,
    quote,
    unset_variables,
)
from harness.intake.drafting.symptom_table import symptom_table, unseen
from harness.intake.finding.command import Command
from harness.intake.finding.findings import Findings
from harness.intake.finding.requests import Request
from harness.intake.knowledge import Knowledge
from harness.intake.lookups import Lookups
from harness.loading import load_scenario
from harness.scenario.catalog import FILE_NAME, make_numbered_folder
from harness.scenario.versions import Target

_MOST_EMULATED_GUESS = 8
_FOR_SOUND = ("librosa", "scipy", "soundfile")
_LEAST_MEMORY_GB = 10


@dataclass(frozen=True)
class Draft:
    title: str
    engine: str | None
    target: Target | None
    """None unless every release is known."""
    device_count: int | None
    notes: Sequence[Note]
    files: Mapping[str, str | bytes]
    layout: Layout | None = None
    model: str | None = None
    hosts: int = 1

    @property
    def missing(self) -> list[str]:
        return list(dict.fromkeys(note.topic for note in self.notes if note.missing))

    def proven(self, variant: str) -> str:
        """The scenario's text once the variant has reproduced the bug, which shows that no gap hides it."""
        assert self.layout is not None
        variants = {
            **self.layout.variants,
            variant: replace(self.layout.variants[variant], gaps=(), doubts=()),
        }
        return replace(self.layout, variants=variants).text()


def make_draft(findings: Findings, lookups: Lookups, knowledge: Knowledge) -> Draft:
    notes = Notes()
    target = choose_target(findings, lookups, knowledge.pairings, notes, knowledge.dependencies)
    kinds = _kinds(findings, notes)
    selection = select_commands(findings, knowledge, notes)
    localiser = Localiser(findings, knowledge, notes, name_servers(selection))
    named = examples.models_of(selection, localiser, target, lookups.shelf)
    if named and named[0] != findings.hub_id and not (selection.offline and selection.offline.model):
        findings = localiser.findings = replace(findings, model=named[0], hub_id=named[0])
        lookups = lookups.about(named[0])
    start = _start(selection, knowledge)
    task = task_of(start, findings)
    stand_in = choose_stand_in(findings, _wants(start, task, selection, knowledge), lookups, knowledge, notes)
    target = pin_transformers(findings, target, stand_in.model_type, lookups, notes)
    task = "transcription" if stand_in.model_type == "whisper" else task
    requests = []
    if selection.servers:
        requests = choose_requests(findings, start, task, notes, has_client=bool(selection.clients))
    emulation = Emulation.of(
        findings, target, kinds[1], stand_in, context_for(requests), localiser.lacking, knowledge, notes
    )
    processes = Processes(localiser, emulation, Speller(knowledge.respellings, target), notes)

    steps = _steps(selection, requests, processes)
    if selection.cluster:
        steps = selection.cluster.around(steps, kinds[1], notes)
    hosts = _host_counts(steps, notes)
    count, counts = _device_counts(findings, selection, steps, notes)
    symptom = symptom_table(findings, steps, notes)
    success = [*(check for step in steps for check in step.success), *unseen(findings, steps)]
    unset = [dict.fromkeys(unset_variables(steps, index), "") for index in (0, 1)]
    if unset[0]:
        notes.miss(
            "variable", f"The report gives no value for {', '.join(unset[0])}. Set each under `env`.", ()
        )
    steps = [*first_steps(steps, localiser.files), *steps]

    implied = implied_variables(findings, target, notes)
    # Nothing limits the cache of a script that is not ours, and it would fill the whole device.
    is_unsized = (
        emulation.profile and selection.offline and not (selection.offline.program or selection.script)
    )
    sizes = {"profile": emulation.profile, "memory_gb": _LEAST_MEMORY_GB if is_unsized else None}
    keys: list[dict[str, object]] = [
        {
            "hardware": {"kind": kinds[0], "count": counts[0], **hosts[0]},
            "model": _reported_model(findings, notes),
            "models": {role: model.source for role, model in localiser.models.items()},
            "hub": {name: name for name in named[1:]},
            "environment": _given({"env": implied | unset[0]}),
        },
        {
            "hardware": {"kind": kinds[1], "count": counts[1], **hosts[1], "emulated": True, **_given(sizes)},
            "model": stand_in.source,
            "models": {role: stand_in.companion(model.suffix) for role, model in localiser.models.items()},
            "hub": _hub(named or [findings.hub_id] * bool(selection.script or selection.offline), stand_in),
            "environment": _given({"env": implied | emulation.env | unset[1]}),
        },
    ]
    pairs = {name: pair for step in steps for name, pair in step.vars.items()}
    variants = {
        name: Variant(
            _given(keys[index]),
            {var: pair[index] for var, pair in pairs.items()},
            notes.gaps(name),
            notes.doubts(name),
        )
        for index, name in enumerate(VARIANTS)
    }
    said = findings.symptom and ": ".join(
        filter(None, [findings.symptom.exception, findings.symptom.message])
    )
    title = findings.report.title or said or "An imported report"
    has_sound = any("/audio/" in request.path or "sound()" in str(request.body) for request in requests)
    layout = Layout(
        title,
        findings.report.url,
        target,
        variants,
        steps,
        symptom,
        success or ["false"],
        notes,
        _FOR_SOUND * has_sound + ("ray",) * bool(selection.cluster),
    )
    files = {name: text for step in steps for name, text in step.files.items()}
    return Draft(
        title=title,
        engine=findings.engine,
        target=target if target.pins and not target.follows_latest else None,
        device_count=count,
        notes=notes.all,
        files={**files, **stand_in.files, FILE_NAME: layout.text()},
        layout=layout,
        model=findings.hub_id or findings.model,
        hosts=hosts[0].get("hosts", 1),
    )


def _given(keys: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value}


def _start(selection: ChosenCommands, knowledge: Knowledge) -> Command:
    """The command that starts the engine. A script's arguments count as its flags."""
    if selection.script:
        return Command(("python",), tuple(script_flags(selection.script, knowledge.flags)), None)
    return next(iter(selection.servers), selection.offline or Command(("python",), (), None))


def _wants(start: Command, task: str | None, selection: ChosenCommands, knowledge: Knowledge) -> Wants:
    roles = {knowledge.flags.models.get(flag.name) for flag in start.flags}
    is_in_json = "model" in (start.value("--speculative-config") or "")
    return Wants(
        quantisation=start.value("--quantization"),
        head=task if task in ("embed", "score", "classify") else None,
        trusts_code=start.has("--trust-remote-code") and start.value("--trust-remote-code") != "False",
        has_companions=bool(
            roles & {"draft", "adapter"}
            or is_in_json
            or (selection.script and any(further_models(selection.script)))
        ),
    )


def _reported_model(findings: Findings, notes: Notes) -> str:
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


def _hub(names: Sequence[str | None], stand_in: StandIn) -> dict[str, str]:
    """A script may ask for a model by its Hub id. The first name is that of the main model."""
    own = stand_in.base.removeprefix("tiny:")
    return {name: stand_in.source for name in names if name and name != own}


def _steps(selection: ChosenCommands, requests: list[Request], processes: Processes) -> list[DraftStep]:
    if selection.script:
        return [script_step(selection.script, selection.offline, processes)]
    if selection.offline:
        return [processes.offline(selection.offline)]
    if not selection.servers:
        return [DraftStep({"id": "engine", "helper": True, "run": "false"}, "Start the engine here instead.")]
    servers, symptom = name_servers(selection), processes.localiser.findings.symptom
    asked = {
        name: each for name, each in servers.items() if each.place.is_emulated and not each.place.is_follower
    }
    clients = zip(("benchmark", "benchmark_2"), selection.clients, strict=False)
    return [
        *processes.servers(servers),
        *(processes.client(name, client, asked or servers) for name, client in clients),
        *request_steps(requests, asked or servers, symptom, processes.notes),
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


def _host_counts(steps: Sequence[DraftStep], notes: Notes) -> list[dict[str, int]]:
    """What each variant's hardware says of its hosts."""
    reported, emulated = (max(step.host_count(index) for step in steps) for index in (0, 1))
    if reported > 1:
        notes.say("hardware", f"The report's commands run on {reported} hosts. Devices are counted on each.")
    if emulated < reported:
        notes.doubt(
            "hardware", f"The emulated variant has {emulated} hosts for the report's {reported}.", EMULATED
        )
    return [{"hosts": count} if count > 1 else {} for count in (reported, emulated)]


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
    if needed[0] < needed[1]:
        notes.say(
            "hardware",
            f"The report leaves a parallel size open. The emulated variant has {needed[1]} devices.",
        )
    elif needed[0] > needed[1]:
        noun = "device" + "s" * (needed[1] > 1)
        text = f"The emulated variant has {needed[1]} {noun} for the report's {needed[0]}."
        notes.doubt("hardware", text, EMULATED)
    return needed[0], (needed[0], needed[1])


# Put a draft into a new folder. Nothing that exists is ever written to.

_WORDS_IN_NAME = 6


def save_draft(draft: Draft, parent: Path) -> Path:
    """The folder takes the next number that no scenario here, or shipped, has."""
    if (parent / FILE_NAME).exists():
        raise UsageError(f"{parent} is a scenario already. For --out, name the folder that holds scenarios.")
    if parent.exists() and not parent.is_dir():
        raise UsageError(f"{parent} is a file. For --out, name the folder that holds scenarios.")
    parent.mkdir(parents=True, exist_ok=True)
    folder = make_numbered_folder(parent, _slug(draft))
    try:
        for name, text in draft.files.items():  # The scenario comes last, so a half-written folder is none.
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        load_scenario(folder)
    except BaseException:
        remove_tree(folder)
        raise
    return folder


def _slug(draft: Draft) -> str:
    title = re.sub("['\u0300-\u036f]", "", unicodedata.normalize("NFKD", draft.title).lower())
    words = dict.fromkeys(re.findall(r"[a-z0-9]+", f"{draft.engine or ''} {title}"))
    return "-".join(word[:20] for word in itertools.islice(words, _WORDS_IN_NAME)) or "report"
