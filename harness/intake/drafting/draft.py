"""Put a draft together."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.intake.drafting import guards, models
from harness.intake.drafting.emulation import Emulation, matching
from harness.intake.drafting.implied import implied_variables
from harness.intake.drafting.layout import Layout, Variant
from harness.intake.drafting.localising import Localiser
from harness.intake.drafting.notes import VARIANTS, Note, Notes
from harness.intake.drafting.processes import Processes, ids_by_port, name_servers
from harness.intake.drafting.releases import choose_target
from harness.intake.drafting.request_steps import choose_requests, context_for, request_steps
from harness.intake.drafting.script_step import script_step
from harness.intake.drafting.selection import Selection, select_commands
from harness.intake.drafting.steps import Step
from harness.intake.finding import Findings
from harness.intake.finding.requests import Request
from harness.intake.knowledge import Knowledge
from harness.intake.lookups import Lookups
from harness.scenario.format import FILE_NAME
from harness.scenario.symptom_checks import plain_part
from harness.versions import Target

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
    model = models.reported_model(findings, notes)
    tiny = models.tiny_model(findings, lookups, knowledge.families, notes)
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
    variables = guards.unset_variables(steps, notes)
    unfinished = [bool(notes.leave_unfinished(name)) for name in VARIANTS]
    steps = [*guards.first_step(localiser.files, variables), *steps, *[guards.last_step()] * any(unfinished)]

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
    selection: Selection, requests: list[Request], processes: Processes, knowledge: Knowledge
) -> list[Step]:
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
    findings: Findings, selection: Selection, steps: Sequence[Step], notes: Notes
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


def _unseen(symptom: Mapping[str, str], steps: Sequence[Step]) -> list[str]:
    """A release that renamed the function, and swallows the error, must not pass."""
    if len(symptom.get("message", "")) < 12 or not symptom["message"].isascii():
        return []
    text = symptom["message"]
    literal = f"'{text}'" if not set(text) & set("'\\\t") else json.dumps(text)
    return [f"{literal} not in {step.id}.log" for step in steps if step.has_log]
