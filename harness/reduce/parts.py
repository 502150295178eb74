"""Take a scenario apart: list all that a reduction may remove, in the order in which it is tried."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from harness.reduce import checks, peers
from harness.reduce.commands import Setting, holds_flags, names_in, read_script, read_shell
from harness.reduce.devices import Size, is_parallel_size
from harness.reduce.edits import Delete, Edit, Files, Place, Put, Splice, value_at
from harness.reduce.search import Group
from harness.scenario.catalog import FILE_NAME
from harness.scenario.expressions.expression import template_references
from harness.scenario.format import Scenario
from harness.scenario.steps import MemoryStep, RequestStep, RunStep, ServeStep, StopStep

Kind = Literal["step", "devices", "flag", "variable", "field", "header", "count", "concurrency", "model"]


@dataclass(frozen=True, eq=False)
class Part:
    kind: Kind
    name: str
    where: str
    edits: tuple[Edit, ...]
    """Those that remove it."""
    lowered: tuple[int, int] | None = None
    """For a number: what it was, and what this part makes it."""


_PROBABLY_NEEDED = re.compile(r"(--)?(model([-_]path)?|served[-_]model[-_]name)|messages|prompt|input|text")
_STRUCTURE = ("role", "content", "type", "function", "name", "url", "image_url", "text")
"""Without these, what holds them means nothing. So they go with it."""
_LONE_NAME = re.compile(r"\{\{ *(?:vars\.)?(\w+) *\}\}")
_HAS_SETTINGS = re.compile(r"(?<!\S)--?[A-Za-z]|^\w+=\S+ ")
_DEEPEST = 6


class Inventory:
    def __init__(self, scenario: Scenario, variant: str, reached: Collection[str]) -> None:
        """`reached` are the steps that began in a run. No run can show what the others need."""
        self.files: Files = {FILE_NAME: tomllib.loads(scenario.text)}
        self.held: list[Part] = []
        """Those on which a check seems to depend. That they are not needed to reproduce is too little."""
        self.sizes: list[Size] = []
        self.notes: list[str] = []
        self._scenario = scenario
        self._reached = reached
        self._variant = scenario.variants[variant]
        self._home: Place = (FILE_NAME, "variants", variant)
        self._is_on_network = bool(scenario.environment(variant).network)
        self._has_hosts = self._variant.hardware.hosts > 1
        self._peers = {
            at for at, step in enumerate(scenario.document.steps) if self._has_hosts and peers.is_peer(step)
        }
        self._found: dict[tuple[int, str], list[Part]] = defaultdict(list)
        self._ladders: list[Group[Part]] = []
        self._seen: set[object] = set()
        self._add_environment()
        for number, step in enumerate(scenario.document.steps):
            if scenario.step_ids[number] not in reached:
                continue
            if isinstance(step, RequestStep):
                self._add_request(number, step)
            elif isinstance(step, ServeStep | RunStep) and not step.helper:
                self._add_process(number, step)
        self._add_models()

    @property
    def groups(self) -> list[Group[Part]]:
        """Steps and devices come first: without them, every later run is quicker."""
        found = [
            Group(parts, "singly" if name == "needed" else "together")
            for (_, name), parts in sorted(self._found.items())
        ]
        # A helper's command is not read, and one that joins hosts, as Ray does, may count their devices.
        is_fixed = any(getattr(self._scenario.document.steps[at], "helper", False) for at in self._peers)
        count = 1 if is_fixed else self._variant.hardware.count
        devices = [
            Part("devices", "devices", "hardware", (Put((*self._home, "hardware", "count"), n),), (count, n))
            for n in range(count - 1, 0, -1)
            if count % n == 0 or n.bit_count() == 1
        ]
        return [Group([*self._steps()]), Group(devices, "ladder"), *self._ladders, *found]

    def _add(self, part: Part, name: str, *, depth: int = 0, is_held: bool = False) -> None:
        if part.edits in self._seen:  # Two steps share a variable or a file.
            return
        self._seen.add(part.edits)
        if is_held:
            self.held.append(part)
        elif _PROBABLY_NEEDED.fullmatch(name) and not depth:
            self._found[3, "needed"].append(part)
        elif part.kind in ("flag", "variable"):
            self._found[int(part.kind == "flag"), part.kind].append(part)
        else:
            self._found[2 + 2 * depth, "field"].append(part)

    def _steps(self) -> Iterator[Part]:
        """A step takes with it those that talk to it. One with an `if` serves other cells, and stays."""
        ids, steps = self._scenario.step_ids, self._scenario.document.steps
        servers, named = [*self._servers_used()], checks.names_in_symptom(self._scenario.document)
        # One that was never reached goes first. If it took another's place, its contents would stay untried.
        for number in sorted(range(len(steps)), key=lambda at: ids[at] in self._reached):
            gone = [number]
            for other in [*range(len(steps))] * 2:
                if other not in gone and not servers[other].isdisjoint(ids[at] for at in gone):
                    gone.append(other)
            if not any(ids[at] in named or steps[at].condition or at in self._peers for at in gone):
                yield Part("step", ids[number], "steps", tuple(Delete(_step(at)) for at in gone))

    def _servers_used(self) -> Iterator[set[str]]:
        running: list[str] = []
        for number, step in enumerate(self._scenario.document.steps):
            references = template_references(value_at(self.files, _step(number)))
            used = {key for name, key in references if name == "ports" and key}
            if isinstance(step, ServeStep):
                running += [self._scenario.step_ids[number]] * (step.port is not False)
            elif isinstance(step, RequestStep):
                used.update([step.to] if step.to else running[-1:])
            elif isinstance(step, MemoryStep):
                used.add(step.memory)
            elif isinstance(step, StopStep):
                used.add(step.stop)
                running = [server for server in running if server != step.stop]
            elif {name for name, _ in references} & {"port", "compare_command"}:
                used.update(running[-1:])
            yield used

    def _add_environment(self) -> None:
        """A variant's value goes together with the one that it overrides."""
        tables = {
            (FILE_NAME, "environment", "env"): self._scenario.document.environment.env,
            (*self._home, "environment", "env"): self._variant.environment.env,
        }
        for name in dict.fromkeys(name for table in tables.values() for name in table):
            places = [(*place, name) for place, table in tables.items() if name in table]
            self._add_variable(places, "environment", None)

    def _add_variable(self, places: Sequence[Place], where: str, number: int | None) -> None:
        name, value = str(places[-1][-1]), str(value_at(self.files, places[-1]))
        if not (
            names_in(value) & {"port", "ports", "model"} or (self._has_hosts and peers.names_a_host(value))
        ):
            part = Part("variable", f"{name}={value}", where, tuple(map(Delete, places)))
            self._add(part, name, is_held=checks.depend_on_setting(self._scenario.document, name))
        if value.startswith("--"):
            self._add_shell(places[-1], where, number, only_flags=True)
        if "arguments" in names_in(value) and isinstance(given := self._variant.vars.get("arguments"), dict):
            for key, item in given.items():
                place = (*self._home, "vars", "arguments", key)
                part = Part("flag", f"{key}={item!r}", "vars.arguments", (Delete(place),))
                self._add(part, key, is_held=checks.depend_on_setting(self._scenario.document, key))
                if is_parallel_size(key) and isinstance(item, int):
                    self.sizes.append(Size(key, item, Put(place, item), number, part.edits))

    def _add_process(self, number: int, step: ServeStep | RunStep) -> None:
        where = self._scenario.step_ids[number]
        for name in step.env:
            self._add_variable([(*_step(number), "env", name)], where, number)
        self._add_shell((*_step(number), step.kind), where, number)

    def _add_shell(self, place: Place, where: str, number: int | None, *, only_flags: bool = False) -> None:
        try:
            reading = read_shell(value_at(self.files, place), self._variant.vars, only_flags=only_flags)
        except ValueError as error:
            self.notes.append(f"The command of {where} was not understood, so it stays as it is: {error}.")
            return
        for setting in reading.settings:
            self._add_setting(setting, place, where, number)
        if place[:2] != (FILE_NAME, "steps"):
            return
        for word in reading.words:
            if (variable := self._variable(word)) and isinstance(text := value_at(self.files, variable), str):
                if _HAS_SETTINGS.search(text):
                    self._add_shell(variable, f"vars.{variable[-1]}", number, only_flags=holds_flags(text))
            elif word.endswith(".sh") and (script := self._open(word)):
                self._add_shell((script,), script, number)
            elif word.endswith(".py") and (script := self._open(word)):
                with suppress(SyntaxError, ValueError):  # The run shows that better.
                    for setting in read_script(self.files[script]):
                        self._add_setting(setting, (script,), script, number)

    def _add_setting(self, setting: Setting, place: Place, where: str, number: int | None) -> None:
        if setting.name == "--host" and self._is_on_network:
            return  # Without it, the server could listen on every address of the host.
        edits = tuple(Splice(place, *cut) for cut in setting.cuts)
        is_held = checks.depend_on_setting(self._scenario.document, setting.name)
        step = None if number is None else self._scenario.document.steps[number]
        if not (self._has_hosts and peers.ties_hosts(setting, step)):
            self._add(Part(setting.kind, setting.text, where, edits), setting.name, is_held=is_held)
        if (value := setting.value) and is_parallel_size(setting.name):
            if value.value.isdecimal():
                self.sizes.append(
                    Size(setting.name, int(value.value), Splice(place, value.start, value.end), number, edits)
                )
            elif (at := self._variable(value.value)) and type(size := value_at(self.files, at)) is int:
                self.sizes.append(Size(setting.name, size, Put(at, size), number, edits))

    def _add_request(self, number: int, step: RequestStep) -> None:
        place, where = _step(number), self._scenario.step_ids[number]
        if step.payload is not None:
            self._add_fields((*place, "json"), "", where, 0)
        elif step.body and (file := self._open(step.body, as_json=True)):
            self._add_fields((file,), "", where, 0)
        for name in step.headers:
            self._add(Part("header", name, where, (Delete((*place, "headers", name)),)), name)
        if step.count is not None:
            self._add_ladder("count", (*place, "count"), where)
        if "concurrency" in step.model_fields_set:
            self._add_ladder("concurrency", (*place, "concurrency"), where)

    def _add_fields(self, place: Place, path: str, where: str, depth: int) -> None:
        if place[:2] == (FILE_NAME, "steps"):
            place = self._variable(value_at(self.files, place)) or place
        data = value_at(self.files, place)
        if depth > _DEEPEST or not isinstance(data, dict | list):
            return
        if isinstance(data, list) and not all(isinstance(item, str | dict | list) for item in data):
            return  # Token ids and the like are one value.
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            name = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".removeprefix(".")
            # What is alone in a list or an inner table goes with that.
            if not depth or (len(data) > 1 and key not in _STRUCTURE):
                names = [key, *(item if isinstance(item, dict) else ())]
                is_held = any(checks.depend_on_field(self._scenario.document, where, str(n)) for n in names)
                part = Part("field", name, where, (Delete((*place, key)),))
                self._add(part, str(key), depth=depth, is_held=is_held)
            self._add_fields((*place, key), name, where, depth + 1)

    def _add_ladder(self, kind: Literal["count", "concurrency"], place: Place, where: str) -> None:
        place = self._variable(value_at(self.files, place)) or place
        if type(old := value_at(self.files, place)) is not int or old == 1 or place in self._seen:
            return
        self._seen.add(place)
        lower = {*range(1, min(old, 17)), *(old >> shift for shift in range(1, old.bit_length()))}
        rungs = [
            Part(kind, kind, where, (Put(place, new),), (old, new)) for new in sorted(lower, reverse=True)
        ]
        document = self._scenario.document
        is_in_symptom = place[1] == "variants" and place[-1] in checks.names_in_symptom(document)
        if is_in_symptom or (kind == "count" and checks.depend_on_count(document, where, old)):
            self.held.append(rungs[0])
        else:
            self._ladders.append(Group(rungs, "ladder"))

    def _add_models(self) -> None:
        """Those that a template names go with the last such template, and cost no run."""
        references = template_references(self.files[FILE_NAME])
        for name in self._variant.all_models:
            table, _, key = name.partition(".")
            if key and (table == "hub" or references.isdisjoint({(table, key), (table, None)})):
                self._add(Part("model", name, "variant", (Delete((*self._home, table, key)),)), name)

    def _variable(self, value: Any) -> Place | None:
        """Where the value is set, if it is just one of `vars`."""
        found = _LONE_NAME.fullmatch(value) if isinstance(value, str) else None
        return (*self._home, "vars", found[1]) if found and found[1] in self._variant.vars else None

    def _open(self, name: str, *, as_json: bool = False) -> str | None:
        """Add one of the scenario's own files to `files`, and give its name there."""
        name = name.removeprefix("./")
        if name.startswith("/") or ".." in name.split("/") or name == FILE_NAME:
            return None
        if name not in self.files:
            try:
                text = (self._scenario.folder / name).read_text(encoding="utf-8")
                self.files[name] = json.loads(text) if as_json else text
            except (OSError, ValueError, RecursionError):
                return None
        return name if isinstance(self.files[name], str) != as_json else None


def _step(number: int) -> Place:
    return FILE_NAME, "steps", number
