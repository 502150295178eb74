"""Replace what only the reporter's machine has: its paths, addresses and ports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.intake import marks
from harness.intake.drafting.notes import VARIANTS, Notes, quote
from harness.intake.finding import Findings, model_names
from harness.intake.finding.command import Command, Flag
from harness.intake.knowledge import Knowledge
from harness.intake.reading.secrets import MASK, SECRET_NAME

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
        is_own = role is None and (command.role == "client" or model_names.is_blank(name))
        if is_own or marks.shown(name).rstrip("/") in (
            main,
            (command.model or "").rstrip("/") if role else main,
        ):
            return marks.template("model")
        source = model_names.hub_id(name, self.knowledge.families, command.mounts)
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
