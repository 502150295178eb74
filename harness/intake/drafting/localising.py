"""Replace what only the reporter's machine has: its models, paths, addresses and ports."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from harness.intake import marks
from harness.intake.drafting.addresses import (
    URL,
    address_of,
    find_server,
    is_local,
    strangers_in,
    with_our_addresses,
)
from harness.intake.drafting.steps import EMULATED, VARIANTS, Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag
from harness.intake.finding.findings import Findings
from harness.intake.knowledge import Knowledge
from harness.intake.reading import MASK, SECRET_NAME

_PATH = re.compile(
    r"(?:(?:[~.]{0,2}|\ue000\w+\ue001)/(?!v\d/)\S.*|[\w./-]+\.(?:jinja2?|ya?ml|jsonl?|txt|csv|py))"
)
_IN_SOURCE = re.compile(
    r"(?:^(?:\./)?|(?:^|/)(vllm-ascend|vllm|sglang)(?:-[\w.]+)?/)((?:examples|benchmarks)(?:/\w[\w.-]*)+)$",
    re.ASCII,
)
_SHIPPED_TEMPLATE = re.compile(r"tool_chat_template_[\w.]+\.jinja", re.ASCII)
_NAMED_IN_JSON = re.compile(r"""(["'](?:model|path|lora_path)["']\s*:\s*["'])([^"']+)""")
_OUR_FILES = ("scenario.toml", "config.json", "script.py", "variant.py")
_PORTS_OF_PEERS = ("--master-port", "--data-parallel-rpc-port")
_MOST_MODELS = 6


@dataclass(frozen=True)
class Further:
    """A model beside the main one."""

    name: str
    """As the report has it."""
    source: str
    """For the reported variant."""
    suffix: str
    """What makes the emulated variant's of its main model."""


@dataclass
class Localiser:
    findings: Findings
    knowledge: Knowledge
    notes: Notes
    servers: Mapping[str, Command]
    """By the ids of their steps."""
    models: dict[str, Further] = field(default_factory=dict)
    """By role."""
    files: list[str] = field(default_factory=list)
    """What has to exist before the steps can run."""
    lacking: set[str] = field(default_factory=set)
    """Those of the files that the user has to supply."""

    def flags(self, command: Command) -> list[Flag]:
        kept = (flag for flag in command.flags if not self._is_local(flag))
        return [self._flag(flag, command) for flag in kept]

    def in_source(self, path: str) -> tuple[str, str] | None:
        """The package and the file, if the path is one of an engine's own source."""
        name = path.rstrip("/").rpartition("/")[2]
        frames = self.findings.symptom.frames if self.findings.symptom else ()
        guessed = [f"vllm/examples/{name}"] * bool(_SHIPPED_TEMPLATE.fullmatch(name))
        for known in (path, *(frame.file for frame in frames if frame.file.endswith(f"/{name}")), *guessed):
            found = _IN_SOURCE.search(known[-400:])
            if found and (package := found[1] or self.findings.engine or "") in self.findings.builds:
                return package, found[2]
        return None

    def file(self, path: str) -> str:
        """A file of the engine's own source, or else one beside the scenario."""
        if found := self.in_source(path):
            self.notes.say("file", f"{quote(found[1])} is taken from the source of {found[0]}.")
            self.files.append(marks.template(f"source('{found[0]}')") + f"/{found[1]}")
            return self.files[-1]
        name = path.rstrip("/").rpartition("/")[2]
        name = re.sub(r"[^\w.-]", "_", marks.shown(name))[-80:].lstrip(".-") or "file"
        self.files.append(f"reported_{name}" if name in _OUR_FILES else name)
        self.lacking.add(self.files[-1])
        text = f"The report uses {quote(path)} but does not hold it. Save it here as {quote(self.files[-1])}."
        self.notes.miss("file", text, ())
        return self.files[-1]

    def further(self, name: str, role: str, context: str, mounts: Mapping[str, str] | None = None) -> str:
        """Give the role of a further model. `context` is the text around it, which may name its method."""
        known = next((key for key, model in self.models.items() if model.name == name), None)
        if known or len(self.models) >= _MOST_MODELS:
            return known or next(reversed(self.models))
        suffix, source = (
            self._suffix(name, role, context),
            setup.hub_id(name, self.knowledge.families, mounts),
        )
        role = f"{role}_{len(self.models) + 1}" if role in self.models else role
        self.models[role] = Further(name, source or f"./{role}", suffix)
        if source is None:
            self.notes.miss("model", f"{quote(name)} has no clear Hub id. Give one for models.{role}.", ())
        return role

    def _suffix(self, name: str, role: str, context: str) -> str:
        told = f"{name} {context}".lower()
        if role == "adapter":
            return "lora"
        if role == "tokenizer" or (role == "draft" and re.search(r"nextn|mtp", told)):
            return ""
        if role == "draft" and (found := re.search(r"eagle-?(3)|eagle", told)):
            version = "3" * bool(found[1] or re.search("eagle-?3", told))
            return f"eagle{version}" + ":engine=sglang" * (self.findings.engine == "sglang")
        if role != "draft" or re.search(r"medusa|accelerator|speculator|dflash", told):
            self.notes.say("model", f"A copy of the tiny model stands in for {quote(name)}.", EMULATED)
        return "draft" if role == "draft" else ""

    def _is_local(self, flag: Flag) -> bool:
        is_secret = SECRET_NAME.search(flag.name) and MASK in "".join(flag.values)
        # The ranks meet at the engine's usual port just as well.
        is_open_port = flag.name in _PORTS_OF_PEERS and marks.variables_in("".join(flag.values))
        return flag.name in self.knowledge.flags.local or bool(is_secret or is_open_port)

    def _flag(self, flag: Flag, command: Command) -> Flag:
        role = self.knowledge.flags.models.get(flag.name)
        if flag.name == "--served-model-name" or not flag.values:
            return flag
        if role == "adapter":
            values = [self._adapter(value, command) for value in flag.values]
        elif flag.name == "--speculative-config":
            values = [self._in_json(value, "draft", command) for value in flag.values]
        elif flag.name == "--model" or flag == command.model_flag or role:
            values = [self._model(flag.values[0], role, command), *flag.values[1:]]
        else:
            values = [self._value(value, command) for value in flag.values]
        if tuple(values) == flag.values:
            return flag
        return Flag(flag.name, (flag.words[0].partition("=")[0], *values) if flag.name else tuple(values))

    def _adapter(self, value: str, command: Command) -> str:
        if value.lstrip().startswith("{"):
            return self._in_json(value, "adapter", command)
        label, equals, path = value.rpartition("=")
        return label + equals + self._model(path, "adapter", command)

    def _in_json(self, text: str, role: str, command: Command) -> str:
        return _NAMED_IN_JSON.sub(lambda found: found[1] + self._model(found[2], role, command), text)

    def _model(self, name: str, role: str | None, command: Command) -> str:
        if marks.has_template(name) or (role and name.strip("[]") in ("ngram", "suffix", "None")):
            return name
        main = (self.findings.model or "").rstrip("/")
        is_own = role is None and (command.role == "client" or setup.is_blank(name) or name != command.model)
        if is_own or marks.shown(name).rstrip("/") in (
            main,
            (command.model or "").rstrip("/") if role else main,
        ):
            return marks.template("model")
        method = " ".join(word for flag in command.flags if "specul" in flag.name for word in flag.values)
        return marks.template(f"models.{self.further(name, role or 'second', method, command.mounts)}")

    def _value(self, value: str, command: Command) -> str:
        label, equals, path = value.rpartition("=")
        if _PATH.fullmatch(path) and re.fullmatch(r"[\w.-]*", label):
            return label + equals + self.file(path)
        if re.search(r'":\s*"/\w|"model":', value):
            self.notes.miss("file", f"{quote(value)} names a path or a model that the cell will not have.")
        value = URL.sub(lambda found: self._url(found, command), value)
        value = with_our_addresses(value, command.place.addresses)
        for address in strangers_in(value) if self._has_hosts else ():
            self.notes.say("command", f"No host of the draft is known to be {quote(address)}.", VARIANTS)
        return value

    @property
    def _has_hosts(self) -> bool:
        return any(server.place.host for server in self.servers.values())

    def _url(self, found: re.Match[str], command: Command) -> str:
        address, place, servers = found[1], command.place, self.servers
        if self._has_hosts:
            host = place.host if is_local(address) else place.addresses.get(address)
            servers = {name: server for name, server in servers.items() if server.place.host == host}
        if server := find_server(servers, address, int(found[2])):
            ours = (
                address_of(servers[server].place.host)
                if self._has_hosts and not is_local(address)
                else "127.0.0.1"
            )
            return f"{ours}:{marks.template(f'ports.{server}')}"
        self.notes.say("command", f"{quote(found[0])} is out of a cell's reach.", VARIANTS)
        return found[0]


def adapter_names(command: Command) -> list[str]:
    """The names under which a server has its LoRA adapters."""
    names = []
    for value in (value for flag in command.flags if "lora-" in flag.name for value in flag.values):
        with suppress(ValueError, AttributeError, RecursionError):
            table = (
                json.loads(value) if value.lstrip().startswith("{") else {"name": value.rpartition("=")[0]}
            )
            names.append(str(table.get("name") or table.get("lora_name") or ""))
    return list(filter(None, names))
