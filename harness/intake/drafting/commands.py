"""Decide which of a report's commands belong to one run. Reporters also quote what they tried instead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting.steps import VARIANTS, Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.findings import Findings
from harness.intake.finding.python_code import Script
from harness.intake.knowledge import Knowledge

_MOST_SERVERS = 4
_MOST_CLIENTS = 2
_AMONG_MACHINES = (
    "--nnodes",
    "--node-rank",
    "--headless",
    "--data-parallel-size-local",
    "--data-parallel-start-rank",
)


@dataclass(frozen=True)
class ChosenCommands:
    servers: Sequence[Command] = ()
    routers: Sequence[Command] = ()
    clients: Sequence[Command] = ()
    offline: Command | None = None
    script: Script | None = None
    """With it, `offline` is how the report starts it."""


def select_commands(findings: Findings, knowledge: Knowledge, notes: Notes) -> ChosenCommands:
    commands, script = findings.commands, findings.script
    files = [frame.file for frame in findings.symptom.frames] if findings.symptom else []
    servers = _together([command for command in commands if command.role == "server"])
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
        selection = ChosenCommands(
            servers=servers or _stand_in_server(findings, knowledge, notes),
            routers=[command for command in own if command.role == "router"][:1] if servers else (),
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
    for command in filter(None, used):
        for name in (name for name, value in command.env.items() if marks.variables_in(value)):
            notes.miss("variable", f"The report does not give the value of {quote(name)}. It is left out.")
    if findings.unread_commands:
        notes.miss("command", "Part of a command could not be read. Compare with the report.")
    return replace(selection, servers=[_on_one_machine(server, notes) for server in selection.servers])


def _on_one_machine(server: Command, notes: Notes) -> Command:
    """Otherwise the server would wait for its peers, and the engine would get the blame."""
    local, total = server.number("--data-parallel-size-local"), server.number("--data-parallel-size")
    has_peers = server.value("--nnodes") not in (None, "1") or server.has("--headless")
    if not has_peers and local in (None, total):
        return server
    notes.say("command", "The report spans several machines. Here, one has all the devices.", VARIANTS)
    return replace(server, flags=tuple(flag for flag in server.flags if flag.name not in _AMONG_MACHINES))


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
