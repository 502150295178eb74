"""Decide which of a report's commands belong to one run. Reporters also quote what they tried instead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting.groups import NODE_RANK, NODES, are_peers
from harness.intake.drafting.hosts import place_servers
from harness.intake.drafting.ray_cluster import RayCluster, find_cluster, find_workers
from harness.intake.drafting.steps import VARIANTS, Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.findings import Findings
from harness.intake.finding.python_code import Script
from harness.intake.knowledge import Knowledge

_MOST_SERVERS = 4
_MOST_CLIENTS = 2


@dataclass(frozen=True)
class ChosenCommands:
    servers: Sequence[Command] = ()
    routers: Sequence[Command] = ()
    clients: Sequence[Command] = ()
    offline: Command | None = None
    script: Script | None = None
    """With it, `offline` is how the report starts it."""
    cluster: RayCluster | None = None


def select_commands(findings: Findings, knowledge: Knowledge, notes: Notes) -> ChosenCommands:
    commands, script = findings.commands, findings.script
    for control in [command for command in commands if _is_control(command, commands)]:
        notes.say("command", f"Left out, as the report says that it works: {quote(control)}.")
        commands = [command for command in commands if command is not control]
    files = [frame.file for frame in findings.symptom.frames] if findings.symptom else []
    servers = _together([command for command in commands if command.role == "server"])
    placement = None
    offline = [command for command in commands if command.role in ("offline", None)]
    offline.sort(key=lambda command: (not _is_in(command, files), command.role is None))
    failed_offline = any(file.endswith("entrypoints/llm.py") for file in files)
    if script and (failed_offline or not servers):
        selection = ChosenCommands(
            offline=next((item for item in offline if item.script), None), script=script
        )
    elif offline and (failed_offline or not servers):
        selection = ChosenCommands(offline=offline[0])
    else:
        own = [command for command in commands if not command.script]
        routers = [command for command in own if command.role == "router"][:1] if servers else []
        placement = place_servers(commands, routers, findings.clues.machines, notes)
        selection = ChosenCommands(
            servers=placement.shown if placement else servers or _stand_in_server(findings, knowledge, notes),
            routers=routers,
            clients=[command for command in own if command.role == "client"][:_MOST_CLIENTS],
        )
        if script:
            notes.say(
                "command", "Left out: the report's script, which starts an engine of its own.", VARIANTS
            )
    used = [*selection.servers, *selection.routers, *selection.clients, selection.offline]
    for command in (command for command in commands if command not in used):
        if any(other and _is_mention(command, other) for other in used):
            continue
        if command.script and selection.servers:
            notes.miss(
                "file", f"The report runs {quote(command.script)} but does not hold it. It is left out."
            )
        else:
            notes.say("command", f"Left out, as an alternative to what runs: {quote(command)}.", VARIANTS)
    if placement:
        selection = replace(selection, servers=placement.servers, routers=placement.routers)
    for command in filter(
        None, [*selection.servers, *selection.routers, *selection.clients, selection.offline]
    ):
        for name in (name for name, value in command.env.items() if marks.variables_in(value)):
            notes.miss("variable", f"The report does not give the value of {quote(name)}. It is left out.")
    if findings.unread_commands:
        notes.miss("command", "Part of a command could not be read. Compare with the report.")
    selection = selection if placement else _with_cluster(selection, findings, notes)
    if find_workers(findings) and not selection.cluster:
        notes.say("command", "Left out: the report's Ray cluster, which spans several machines.", VARIANTS)
    return selection


def _with_cluster(selection: ChosenCommands, findings: Findings, notes: Notes) -> ChosenCommands:
    """With no command for each machine, only Ray can spread an engine over several."""
    start = next(iter(selection.servers), selection.offline or Command(("python",), (), None, findings.env))
    is_one_engine = (
        len([*selection.servers, *selection.routers]) == 1 or selection.offline or selection.script
    )
    if is_one_engine and (cluster := find_cluster(findings, start, notes)):
        start = cluster.beside_head(start)
        own = replace(selection, servers=[start]) if selection.servers else replace(selection, offline=start)
        return replace(own, cluster=cluster)
    told = findings.clues.machines
    has_peers = start.value(NODES) not in (None, "1") or (
        selection.script and "nnodes" in selection.script.arguments
    )
    needed = sum(map(setup.devices_needed, selection.servers)) or (2 if selection.script else 0)
    if has_peers or (told.several and needed > 1):
        said = (
            f"The report says {quote(told.several)}" if told.several else "The report spans several machines"
        )
        notes.say(
            "command", f"{said}, but the draft cannot tell what runs on each. It has one host.", VARIANTS
        )
    if selection.offline and has_peers:  # It would wait for them, and the engine would get the blame.
        flags = tuple(flag for flag in start.flags if flag.name not in (NODES, NODE_RANK))
        return replace(selection, offline=replace(start, flags=flags))
    return selection


def _is_control(command: Command, commands: Sequence[Command]) -> bool:
    rivals = (other for other in commands if (other.role, other.port) == (command.role, command.port))
    failing = [other for other in rivals if not other.works and not _is_mention(other, command)]
    return command.works and any(not are_peers(other, command) for other in failing)


def _is_mention(command: Command, used: Command) -> bool:
    """Reports repeat their command, and a log or a title may have only its start."""
    return command.head == used.head and set(command.flags) <= set(used.flags)


def _is_in(command: Command, files: Sequence[str]) -> bool:
    name = (command.script or command.head[-1].replace(".", "/") + ".py").rpartition("/")[2]
    return any(file.rpartition("/")[2] == name for file in files)


def _together(servers: Sequence[Command]) -> list[Command]:
    """Two servers on one port are alternatives, unless they are the halves of a pair."""
    distinct: dict[object, Command] = {}
    for server in servers:
        key = server.outer_port or server.port, setup.transfer_role(server)
        if distinct and not key[1] and marks.variables_in(server.value("--port") or ""):
            continue  # Such as the line of a script that the shell prints when its program is killed.
        if key not in distinct or (_is_mention(distinct[key], server) and len(distinct[key].flags) < 2):
            distinct[key] = server
    return list(distinct.values())[:_MOST_SERVERS]


def _stand_in_server(findings: Findings, knowledge: Knowledge, notes: Notes) -> list[Command]:
    if findings.engine is None:
        notes.miss("command", "The report has no command that starts an engine. Add steps.")
        return []
    notes.miss("command", "The report has no command that starts the engine. This is its plainest server.")
    module = "sglang.launch_server" if findings.engine == "sglang" else "vllm.entrypoints.openai.api_server"
    flag = "--model-path" if findings.engine == "sglang" else "--model"
    command = Command(("python", "-m", module), (Flag("--model", (flag, marks.template("model"))),), None)
    return [replace(command, program=knowledge.program(command.head))]
