"""Choose a report's commands, and adapt them to another machine."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from harness.intake import marks
from harness.intake.drafting.steps import VARIANTS, Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.findings import Findings
from harness.intake.finding.python_code import Script
from harness.intake.knowledge import Adaptation, Knowledge
from harness.intake.reading import MASK, SECRET_NAME
from harness.scenario.launch import Launch, read_flags
from harness.scenario.versions import Target, any_matches

# Decide which of a report's commands belong to one run. Reporters also quote what they tried instead.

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


def _is_in(command: Command, files: Sequence[str]) -> bool:
    name = (command.script or command.head[-1].replace(".", "/") + ".py").rpartition("/")[2]
    return any(file.rpartition("/")[2] == name for file in files)


def _together(servers: Sequence[Command]) -> list[Command]:
    """Two servers on one port are alternatives, unless they are the halves of a pair."""
    distinct: dict[object, Command] = {}
    for server in servers:
        distinct.setdefault((server.outer_port or server.port, setup.transfer_role(server)), server)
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


# Replace what only the reporter's machine has: its paths, addresses and ports.

_PATH = re.compile(r"(?:[~.]{0,2}/(?!v\d/)\S.*|[\w./-]+\.(?:jinja2?|ya?ml|jsonl?|txt|csv|py))")
_IN_SOURCE = re.compile(
    r"(?:^(?:\./)?|(?:^|/)(vllm-ascend|vllm|sglang)(?:-[\w.]+)?/)((?:examples|benchmarks)(?:/\w[\w.-]*)+)$",
    re.ASCII,
)
_ADDRESS = re.compile(r"(?<=://)[^\s/:\"']{1,100}:(\d{1,5})\b")
_OUR_FILES = ("scenario.toml", "config.json", "script.py", "variant.py")
_MOST_MODELS = 6


@dataclass
class Localiser:
    findings: Findings
    knowledge: Knowledge
    notes: Notes
    servers: Mapping[int, str]
    """Steps' ids, by the report's port."""
    models: dict[str, str] = field(default_factory=dict)
    """Further models of the reported variant, by role."""
    files: list[str] = field(default_factory=list)
    """What has to exist before the steps can run."""

    def flags(self, command: Command) -> list[Flag]:
        kept = (flag for flag in command.flags if not self._is_local(flag))
        return [self._flag(flag, command) for flag in kept]

    def file(self, path: str) -> str:
        """A file of the engine's own source, or else one beside the scenario."""
        name = path.rstrip("/").rpartition("/")[2]
        frames = self.findings.symptom.frames if self.findings.symptom else ()
        for known in (path, *(frame.file for frame in frames if frame.file.endswith(f"/{name}"))):
            found = _IN_SOURCE.search(known[-400:])
            if found and (package := found[1] or self.findings.engine) in self.findings.builds:
                self.notes.say("file", f"{quote(found[2])} is taken from the source of {package}.")
                self.files.append(marks.template(f"source('{package}')") + f"/{found[2]}")
                return self.files[-1]
        name = re.sub(r"[^\w.-]", "_", marks.shown(name))[-80:].lstrip(".-") or "file"
        self.files.append(f"reported_{name}" if name in _OUR_FILES else name)
        text = f"The report uses {quote(path)} but does not hold it. Save it here as {quote(self.files[-1])}."
        self.notes.miss("file", text, ())
        return self.files[-1]

    def _is_local(self, flag: Flag) -> bool:
        is_secret = SECRET_NAME.search(flag.name) and MASK in "".join(flag.values)
        return flag.name in self.knowledge.flags.local or bool(is_secret)

    def _flag(self, flag: Flag, command: Command) -> Flag:
        role = self.knowledge.flags.models.get(flag.name)
        if flag.name == "--served-model-name" or not flag.values:
            return flag
        if flag == command.model_flag or (role and not flag.values[0].startswith(("[", "ngram"))):
            values = [self._model(flag.values[0], role, command), *flag.values[1:]]
        else:
            values = [self._value(value) for value in flag.values]
        if tuple(values) == flag.values:
            return flag
        return Flag(flag.name, (flag.words[0].partition("=")[0], *values) if flag.name else tuple(values))

    def _model(self, name: str, role: str | None, command: Command) -> str:
        if marks.has_template(name):
            return name
        main = (self.findings.model or "").rstrip("/")
        is_own = role is None and (command.role == "client" or setup.is_blank(name))
        if is_own or marks.shown(name).rstrip("/") in (
            main,
            (command.model or "").rstrip("/") if role else main,
        ):
            return marks.template("model")
        source = setup.hub_id(name, self.knowledge.families, command.mounts)
        role = next((key for key, known in self.models.items() if known == source), role or "second")
        if self.models.get(role, source) != source:
            role = f"model_{min(len(self.models), _MOST_MODELS) + 2}"
        self.models[role] = source or f"./{role}"
        if source is None:
            self.notes.miss("model", f"{quote(name)} has no clear Hub id. Give one for models.{role}.", ())
        self.notes.say("model", "The emulated variant uses one tiny model for every role.", ("emulated",))
        return marks.template(f"models.{role}")

    def _value(self, value: str) -> str:
        label, equals, path = value.rpartition("=")
        if _PATH.fullmatch(path) and re.fullmatch(r"[\w.-]*", label):
            return label + equals + self.file(path)
        if re.search(r'":\s*"/\w|"model":', value):
            self.notes.miss("file", f"{quote(value)} names a path or a model that the cell will not have.")
        return _ADDRESS.sub(self._address, value)

    def _address(self, found: re.Match[str]) -> str:
        if server := self.servers.get(int(found[1])):
            return "127.0.0.1:" + marks.template(f"ports.{server}")
        self.notes.say("command", f"{quote(found[0])} is out of a cell's reach.", VARIANTS)
        return found[0]


# Apply images/intake/emulated.toml, and then the recipes, to a command's flags.

_NO_CHOICE = (("auto",), ("half",), ("None",))
_NEWEST = Version("9999")


@dataclass(frozen=True)
class Emulation:
    adaptations: Sequence[Adaptation]
    launches: Sequence[Launch]
    model_flags: Mapping[str, str]
    tokens: int
    notes: Notes

    @property
    def env(self) -> dict[str, str]:
        return {name: value for item in self.adaptations for name, value in item.env.items()}

    def adapt(self, flags: Sequence[Flag]) -> list[Flag]:
        """For a program that starts an engine."""
        adapted = list(flags)
        for item in self.adaptations:
            before = adapted
            adapted = [_limited(flag, item.at_most) for flag in adapted if flag.name not in item.drop]
            given = {flag.name for flag in adapted}
            wanted = {name: value for name, value in item.default.items() if name not in given} | item.set
            sized = {name: value.replace("TOKENS", str(self.tokens)) for name, value in wanted.items()}
            # Older tables have BLOCKS for the size of the cache, which the recipes now give.
            adapted = with_flags(adapted, {name: value for name, value in sized.items() if value != "BLOCKS"})
            lost = [flag for flag in before if flag not in adapted and flag.values not in _NO_CHOICE]
            if lost and item.may_hide_bug:
                text = f"The emulated variant changes {quote(' '.join(lost[0].words))}. {item.why}"
                self.notes.say("hardware", text, ("emulated",))
        # A report's --config names a file of the reporter's, which must not be looked for here.
        words = [word for flag in adapted if flag.name != "--config" for word in (flag.name, *flag.values)]
        for launch in self.launches:
            ours = read_flags(shlex.split(launch.flags_beside(words, Path())))
            adapted = with_flags(adapted, {name: value or "" for name, value in ours.items()})
        return with_flags(adapted, self.model_flags)


def matching(knowledge: Knowledge, target: Target, kind: str) -> tuple[list[Adaptation], list[Launch]]:
    versions = {pin.name: pin.version or _NEWEST for pin in target.pins}
    for_kind = (item for item in knowledge.adaptations if item.kind in (None, kind))
    launches = knowledge.recipes.launches(versions, "emulated")
    return [item for item in for_kind if any_matches(item.when, versions)], list(launches.values())


def with_flags(flags: Sequence[Flag], wanted: Mapping[str, str]) -> list[Flag]:
    """An empty value stands for a flag that takes none."""
    made = {name: Flag(name, (name, value) if value else (name,)) for name, value in wanted.items()}
    kept = [flag for flag in flags if flag.name not in made or flag.values == made[flag.name].values]
    return [*kept, *(flag for name, flag in made.items() if all(other.name != name for other in kept))]


def _limited(flag: Flag, limits: Mapping[str, int]) -> Flag:
    if flag.name not in limits:
        return flag
    value = "".join(flag.values)
    if value.isascii() and value.isdecimal() and len(value) < 10 and int(value) <= limits[flag.name]:
        return flag
    return Flag(flag.name, (flag.words[0].partition("=")[0], str(limits[flag.name])))
