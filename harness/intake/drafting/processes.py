"""The `serve` and `run` steps for a report's commands."""

import json
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting.addresses import find_server
from harness.intake.drafting.commands import ChosenCommands
from harness.intake.drafting.emulation import Emulation, with_flags
from harness.intake.drafting.localising import Localiser
from harness.intake.drafting.spelling import Speller
from harness.intake.drafting.steps import ALL_HOSTS, VARIANTS, DraftStep, Notes, quote, step_env
from harness.intake.finding import setup
from harness.intake.finding.command import Command, Flag

_SERVED_NAME = "m"
_CONVERSATIONS = "conversations.json"
_WORDS = ("the", "old", "road", "will", "go", "over", "a", "green", "hill", "and", "river", "to", "sea")


def name_servers(selection: ChosenCommands) -> dict[str, Command]:
    roles = [*map(_role, selection.servers)]
    seen = Counter[str]()
    named = {}
    for role, server in zip(roles, selection.servers, strict=True):
        seen[role] += 1
        named[role if roles.count(role) == 1 else f"{role}_{seen[role]}"] = server
    return named | dict(zip(["router"], selection.routers, strict=False))


def _role(server: Command) -> str:
    role = setup.transfer_role(server)
    if server.place.is_follower:
        return f"{role}_worker" if role else "worker"
    return role or "server"


def served_name(server: Command) -> str:
    """The name by which the reporter's requests would ask for the model."""
    name = server.value("--served-model-name") or server.model or ""
    return name if re.fullmatch(r"[^\s\ue000-\ue003-][^\ue000-\ue003]*", name) else _SERVED_NAME


@dataclass(frozen=True)
class Processes:
    localiser: Localiser
    emulation: Emulation
    speller: Speller
    notes: Notes

    @property
    def sizes(self) -> str:
        return " " + marks.template(f"device_flags('{self.emulation.engine}')")

    def servers(self, named: Mapping[str, Command]) -> list[DraftStep]:
        reported = [self._listening(server) for server in named.values()]
        emulated = [*map(self._emulated, reported)]
        shares = zip(setup.share_devices(reported), setup.share_devices(emulated), strict=True)
        hosts = Counter(server.place.host for server in reported)
        steps = []
        for name, real, tiny, share in zip(named, reported, emulated, shares, strict=True):
            place = real.place
            needed = (max(share[0], default=-1) + 1, (max(share[1], default=-1) + 1) * place.is_emulated)
            step = DraftStep({"id": name}, devices=needed)
            if not place.is_emulated:
                step.keys["if"], step.vars[ALL_HOSTS] = ALL_HOSTS, (True, False)
            step.keys |= {"host": place.host} if len(hosts) > 1 else {}
            step.keys |= {"port": False} if place.is_follower else {}
            if hosts[place.host] > 1 and share[0] == share[1]:
                step.keys["devices"] = share[0]
            elif hosts[place.host] > 1:
                step.keys["devices"], step.vars[f"{name}_devices"] = marks.template(f"{name}_devices"), share
            var = f"{name}_flags" if len(named) > 1 else "flags"
            command = self.speller.command(step, real.head, (real.flags, tiny.flags), var)
            step.keys |= {**step_env(real), "serve": command + self.sizes * (real.role == "server")}
            steps.append(step)
        return steps

    def _emulated(self, server: Command) -> Command:
        if server.role != "server" or not server.place.is_emulated:
            return server
        tiny = replace(server, flags=tuple(self.emulation.adapt(server.flags)))
        wanted = dict(server.place.emulated_flags)
        if "--nnodes" in wanted and (tiny.number("--pipeline-parallel-size") or 0) > 2:
            wanted["--pipeline-parallel-size"] = "2"  # Two hosts cannot share three stages.
        return replace(tiny, flags=tuple(with_flags(tiny.flags, wanted)))

    def _listening(self, server: Command) -> Command:
        wanted = {"--port": marks.template("port"), **server.place.flags}
        if server.role == "server" and server.program and server.program.takes_served_name:
            has_name = served_name(server) == server.value("--served-model-name")
            wanted |= {} if has_name else {"--served-model-name": served_name(server)}
        flags = self.localiser.flags(server)
        if server.role == "server" and server.model is None:
            model = marks.template("model")
            is_first = server.program and server.program.model_first
            flags.insert(0, Flag("", (model,)) if is_first else Flag("--model", ("--model", model)))
        return replace(server, flags=tuple(with_flags(flags, wanted)))

    def client(self, name: str, command: Command, servers: Mapping[str, Command]) -> DraftStep:
        server = find_server(servers, command.value("--host") or "", command.port)
        if servers:  # It runs beside the server that it asks.
            command = replace(command, place=servers[server or [*servers][-1]].place)
        flags, wanted = self.localiser.flags(command), {}
        if not command.has("--base-url"):
            if server is None:
                self.notes.say("command", f"No server of the report has {quote(command)}'s port.", VARIANTS)
            wanted["--port"] = marks.template(f"ports.{server}" if server else "port")
        if servers:  # It would take the model's name for the tokenizer's.
            asked = servers[server] if server else next(iter(servers.values()))
            wanted |= {"--model": served_name(asked), "--tokenizer": marks.template("model")}
        return self._program(name, replace(command, flags=tuple(with_flags(flags, wanted))))

    def offline(self, command: Command) -> DraftStep:
        head = ("python", self.localiser.file(command.script)) if command.script else command.head
        name = "benchmark" if command.program else "script"
        return self._program(name, replace(command, head=head, flags=tuple(self.localiser.flags(command))))

    def _program(self, name: str, command: Command) -> DraftStep:
        host = {"host": command.place.host} if command.place.host else {}
        step, program = DraftStep({"id": name, **host, **step_env(command)}), command.program
        wanted = {flag: value.replace("STEP", name) for flag, value in program.add.items()} if program else {}
        if program and program.downloads_conversations and _uses_conversations(command):
            wanted["--dataset-path"], step.files[_CONVERSATIONS] = _CONVERSATIONS, _conversations()
            self.notes.say(
                "file", f"The benchmark would download ShareGPT. {_CONVERSATIONS} stands in for it."
            )
        reported = with_flags(command.flags, wanted)
        adapt = self.emulation.adapt if command.role == "offline" else self.emulation.runnable
        emulated = adapt(reported)
        emulated = with_flags(emulated, program.emulated if program else {})
        var = "flags" if command.role == "offline" else f"{name}_flags"
        words = self.speller.command(step, command.head, (reported, emulated), var)
        step.keys["run"] = words + self.sizes * (command.role == "offline")
        step.devices = (
            setup.devices_needed(command),
            setup.devices_needed(replace(command, flags=tuple(emulated))),
        )
        if program and program.success:
            step.keys["result"] = f"{name}.json"
            step.success = [check.replace("STEP", name) for check in program.success]
        else:
            step.success = [f"{name}.exit_code == 0"]
            self.notes.miss(
                "success", f"An exit code of 0 proves little. Say what a healthy `{name}` prints."
            )
        return step


def _uses_conversations(command: Command) -> bool:
    default = "sharegpt" if command.engine == "sglang" else None
    dataset = command.value("--dataset-name") or default
    # SGLang's random prompts are cut from ShareGPT too.
    return not command.has("--dataset-path") and (
        dataset == "sharegpt" or (dataset == "random" and bool(default))
    )


def _conversations(count: int = 64, words: Sequence[str] = _WORDS) -> str:
    choose = random.Random(0).choices
    turns = (
        [{"from": who, "value": " ".join(choose(words, k=6))} for who in ("human", "gpt")]
        for _ in range(count)
    )
    return "[\n" + ",\n".join(json.dumps({"conversations": pair}) for pair in turns) + "\n]\n"
