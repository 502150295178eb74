"""Everything that a report says, gathered from its parts."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from harness.intake import marks
from harness.intake.finding import setup
from harness.intake.finding.clues import Clues, find_clues
from harness.intake.finding.command import Command
from harness.intake.finding.commands import find_commands, find_logged_command
from harness.intake.finding.python_code import Script, find_code, find_lone_call, find_script
from harness.intake.finding.requests import Request, find_requests, logged_path
from harness.intake.finding.setup import Build
from harness.intake.finding.signs import find_sign, is_by_the_way
from harness.intake.finding.symptom import Symptom, find_quoted_exception, find_symptom
from harness.intake.knowledge import Knowledge
from harness.intake.reading import Report

T = TypeVar("T")


@dataclass(frozen=True)
class Findings:
    report: Report
    engine: str | None
    builds: dict[str, Build | None]
    """For each package of the target."""
    log_day: tuple[int | None, int, int] | None
    kind: setup.Kind | None
    visible_count: int | None
    model: str | None
    """As the report names it."""
    hub_id: str | None
    commands: Sequence[Command]
    unread_commands: int
    script: Script | None
    requests: Sequence[Request]
    logged_path: str | None
    symptom: Symptom | None
    mixes_posts: bool
    """The symptom and the command are from different posts, and so perhaps from different bugs."""
    clues: Clues = field(default_factory=Clues)
    env: Mapping[str, str] = field(default_factory=dict)
    """What the shell has set, for a script that no command starts."""
    ray_nodes: Sequence[Command] = ()
    """Each `ray start`."""


def examine(report: Report, knowledge: Knowledge) -> Findings:
    """Each thing comes from the first post that has it, so a comment never overrides the reporter."""

    def first(find: Callable[[str], T | None]) -> T | None:
        return next(filter(None, map(find, report.posts)), None)

    sessions = [find_commands(post, knowledge) for post in report.posts]
    code = [find_code(post) for post in report.posts]
    scripts = [find_script(pieces) for pieces in code]
    if not any(scripts) and not any(session.commands for session in sessions):
        logged = find_logged_command(report.posts[0], knowledge)
        scripts[0] = find_script(find_lone_call(report.posts[0]))
        sessions[0] = replace(logged, curls=sessions[0].curls) if logged and not scripts[0] else sessions[0]
    started = [number for number, script in enumerate(scripts) if script or sessions[number].commands] or [0]
    session, script = sessions[started[0]], scripts[started[0]]
    curls = (each.curls for each in sessions)
    requests = next(filter(None, map(find_requests, report.posts, curls, code)), [])

    by_role = sorted(session.commands, key=lambda item: (item.role not in ("server", "offline"), item.works))
    named = [script.model if script else None, *(command.model for command in by_role)]
    model = next((name for name in named if name and not setup.is_blank(name)), None)
    model = model or first(lambda post: setup.find_model(post, knowledge.families))
    volatile = [model] if model and "/" in model else []
    is_served = script is None and any(command.role == "server" for command in session.commands)
    symptoms = (
        find_symptom(post, volatile, is_served=is_served)
        or find_quoted_exception(post, volatile, is_served=is_served)
        for post in report.posts
    )
    seen_in, symptom = next((pair for pair in enumerate(symptoms) if pair[1]), (0, None))
    if symptom and seen_in == 0 and is_by_the_way(symptom, report.posts[0]):
        symptom = None
    has_request = any(request.whole and request.body is not None for request in requests)
    symptom = symptom or find_sign(report.posts[0], volatile, has_request=has_request)
    kind = first(setup.find_kind)

    engine = _engine(report, session.commands, script, symptom)
    if engine == "vllm" and (kind == "ascend" or "/vllm-ascend/" in (report.url or "")):
        engine, kind = "vllm-ascend", "ascend"
    packages = ["vllm", engine] if engine == "vllm-ascend" else [engine] if engine else []
    found = {name: first(lambda post: setup.find_build(post, name)) for name in packages}  # noqa: B023
    if engine and not any(found.values()):
        found[engine] = setup.find_bare_version(report.posts[0])

    mounts = {inside: outside for command in session.commands for inside, outside in command.mounts.items()}
    return Findings(
        report=report,
        engine=engine,
        builds=found,
        log_day=first(setup.find_log_day),
        kind=kind,
        visible_count=first(setup.find_visible_count),
        model=model and marks.shown(model),
        hub_id=model and setup.hub_id(model, knowledge.families, mounts),
        commands=session.commands,
        unread_commands=session.unread + sum(not command.whole for command in session.commands),
        script=script,
        requests=requests,
        logged_path=first(logged_path),
        symptom=symptom,
        mixes_posts=symptom is not None and seen_in != started[0],
        clues=find_clues(report.posts[0], symptom.frames if symptom else (), knowledge.cards),
        env=session.env,
        ray_nodes=session.ray_nodes,
    )


def _engine(
    report: Report, commands: Sequence[Command], script: Script | None, symptom: Symptom | None
) -> str | None:
    """SGLang imports vLLM and lists its version, and either's benchmark may load the other's server."""
    files = [frame.file for frame in symptom.frames] if symptom else []
    mentions = Counter(re.findall(r"vllm|sglang", report.text.lower()))
    started = {command.engine for command in commands if command.role != "client"} | {
        script and script.engine
    }
    clues = [
        "sglang" if started & {"sglang", "vllm"} == {"sglang"} else None,
        *(name for name in ("sglang", "vllm") for file in files if re.search(rf"(?:^|/){name}[/_]", file)),
        *(command.engine for command in commands if command.role != "client"),
        script.engine if script else None,
        *re.findall(r"/(vllm|sglang)(?:-ascend)?/issues/", report.url or ""),
        "sglang" if re.search(r"^sglang: \d", report.text, re.MULTILINE) else None,
        *(name for name, _ in mentions.most_common(1)),
    ]
    return next(filter(None, clues), None)
