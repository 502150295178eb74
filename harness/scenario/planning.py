"""Render a scenario's steps into a plan."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import PurePosixPath

from packaging.version import Version

from harness.errors import UsageError, suggest
from harness.scenario import media
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.expressions.expression import render, render_text
from harness.scenario.format import Scenario
from harness.scenario.launch import Launch, Launcher
from harness.scenario.pasted_symptoms import doubts_about
from harness.scenario.plan import (
    Plan,
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
    PlannedWait,
)
from harness.scenario.redirects import hiding_scripts, observe, wanted_of
from harness.scenario.steps import MemoryStep, RequestStep, RunStep, ServeStep, Step, StopStep
from harness.scenario.versions import Range

STEP_FUNCTIONS = ("source", "serve_command", "device_flags")
"""Templates have them, and checks do not."""
MEDIA_FUNCTIONS = {"picture": media.picture, "sound": media.sound}
"""Templates have these too, unless a variant has a variable of that name."""
COMPARE, COMPARISON_FILE = "compare_command", "repro_comparison.py"
"""So is this function. The program that it starts is added to the scenario's copy, under that name."""
HOST_NAMES = ("hosts", "interfaces")
"""Templates and checks have these, unless a variant has a variable of that name."""
RESERVED_NAMES = ("vars", "model", "models", "port", "ports", "installed", *STEP_FUNCTIONS)
_FIRST_ADDRESS = IPv4Address("10.64.0.1")
_MOST_REQUESTS = 1_000_000
_MOST_CONNECTIONS = 4096


@dataclass(frozen=True)
class HostAddress:
    address: str
    interface: str


def own_network(hosts: int) -> list[HostAddress]:
    """Where the hosts of a cell are, unless they use their machines' network."""
    if hosts == 1:
        return [HostAddress("127.0.0.1", "lo")]
    return [HostAddress(str(_FIRST_ADDRESS + number), "eth0") for number in range(hosts)]


@dataclass(frozen=True)
class Facts:
    """What templates need to know beyond the scenario's file."""

    installed: Callable[[str], bool]
    source: Callable[[str], str]
    model: str | None = None
    models: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, Version] = field(default_factory=dict)
    free_ports: Iterator[int] = field(default_factory=lambda: itertools.count(8000))
    withheld: Sequence[str] = ()
    launches: Mapping[str, Launch] = field(default_factory=dict)
    withheld_modules: Sequence[str] = ()
    withheld_files: Sequence[str] = ()
    hosts: Sequence[HostAddress] = ()


def installed_among(packages: Mapping[str, Version]) -> Callable[[str], bool]:
    """Make the function `installed` of templates and expressions."""

    def installed(text: str) -> bool:
        try:
            return Range.parse(str(text)).matches(packages)
        except ValueError as error:
            raise ExpressionError(f"installed(): {error}") from None

    return installed


def make_plan(scenario: Scenario, variant: str, facts: Facts) -> Plan:
    """Render the steps, or raise UsageError with the file and key at fault."""
    return _Planner(scenario, variant, facts).plan()


class _Planner:
    def __init__(self, scenario: Scenario, variant: str, facts: Facts) -> None:
        self.scenario = scenario
        self.variant = variant
        self.facts = facts
        variables = scenario.variants[variant].vars
        self.hosts = facts.hosts or own_network(scenario.variants[variant].hardware.hosts)
        self.data: dict[str, object] = {
            "hosts": [host.address for host in self.hosts],
            "interfaces": [host.interface for host in self.hosts],
            **variables,
            "vars": variables,
            "models": dict(facts.models),
        }
        if facts.model is not None:
            self.data["model"] = facts.model
        self.ports: dict[str, int] = {}
        self.servers: dict[str, PlannedServe] = {}  # Those that run at the step being rendered.
        self.number = 0  # Of the step being rendered.
        self.host = 0  # Likewise.
        self.launcher = Launcher(facts.launches, self.data, facts.packages)
        self.scripts: set[str] = set()  # The shell scripts that the steps are known to run.
        self.unseen: list[str] = []

    @property
    def names(self) -> dict[str, object]:
        return {
            **MEDIA_FUNCTIONS,
            COMPARE: self.compare_command,
            **self.data,
            "installed": self.facts.installed,
            "source": self.facts.source,
            "serve_command": self.launcher.serve_command,
            "device_flags": self.launcher.device_flags,
        }

    @property
    def listeners(self) -> list[str]:
        return [name for name, server in self.servers.items() if server.listens]

    def compare_command(self, reference: str | None = None) -> str:
        if not (model := reference or self.facts.model):
            raise ExpressionError(f"{COMPARE}() needs a model. Give the variant one, or name one of `models`")
        if not self.listeners:
            raise ExpressionError(f"{COMPARE}() asks a server. Put a `serve` step before this one")
        if (host := self.servers[self.listeners[-1]].host) != self.host:
            raise ExpressionError(f"{COMPARE}() runs beside its server. Give this step `host = {host}`")
        return f"env -u REPRO_EMULATOR_PATH python {COMPARISON_FILE} {self.data['port']} {model}"

    def plan(self) -> Plan:
        steps = self.scenario.document.steps
        ids = self.scenario.step_ids
        self.assign_ports()
        planned, left_out = [], []
        for self.number, step in enumerate(steps):
            if isinstance(step, ServeStep):
                self.data["port"] = self.ports[ids[self.number]]
            wanted = self.is_wanted(step)
            if wanted:
                planned.append(self.plan_step(step, ids[self.number]))
            else:
                left_out.append(ids[self.number])
            if self.listeners:
                self.data["port"] = self.ports[self.listeners[-1]]
        packages = {name: str(version) for name, version in self.facts.packages.items()}
        return Plan(
            steps=planned,
            left_out=left_out,
            names=self.data,
            packages=packages,
            emulated=self.scenario.variants[self.variant].hardware.emulated,
            withheld=[*self.facts.withheld],
            withheld_modules=[*self.facts.withheld_modules],
            withheld_files=[*self.facts.withheld_files],
            doubts=[*self.doubts(planned)],
            gaps=self.scenario.variants[self.variant].gaps,
        )

    def doubts(self, steps: Sequence[PlannedStep]) -> Iterator[str]:
        symptom = self.scenario.document.symptom
        yield from self.scenario.variants[self.variant].doubts
        if len({host.address for host in self.hosts}) < len(self.hosts):
            yield "Two of the hosts have one address, so the engine may take them for one host."
        used = {0, *(step.host for step in steps if not isinstance(step, PlannedWait))}
        if idle := [number for number in range(len(self.hosts)) if number not in used]:
            yield f"No step runs on host {idle[0]}. Give a step `host = {idle[0]}`, or lower `hosts`."
        yield from doubts_about(symptom.message or "")
        if symptom.shows_in_logs or any(key == "log" for item in symptom.when for _, key in item.references):
            for text in dict.fromkeys([*self.unseen, *hiding_scripts(self.scenario.folder, self.scripts)]):
                yield (
                    f"The log may not get all the output of `{' '.join(text.split())[:120]}`. "
                    "If the engine runs there, let it print straight to the log."
                )

    def assign_ports(self) -> None:
        servers = {
            number: step
            for number, step in enumerate(self.scenario.document.steps)
            if isinstance(step, ServeStep)
        }
        fixed = {}
        for self.number, step in servers.items():
            if step.port is not None and step.port is not False:
                fixed[self.number] = self.whole_number("port", step.port, most=65535)
        spare = (port for port in self.facts.free_ports if port not in fixed.values())
        self.ports = {self.scenario.step_ids[number]: fixed.get(number) or next(spare) for number in servers}
        # Before the first server, and in a scenario with none, `port` is still one that a script may use.
        self.data |= {"ports": self.ports, "port": next(iter(self.ports.values()), None) or next(spare)}

    def is_wanted(self, step: Step) -> bool:
        with self.key("if"):
            return step.condition is None or bool(step.condition.value(self.names))

    def plan_step(self, step: Step, step_id: str) -> PlannedStep:
        self.host = self.host_of(step)
        common: dict[str, object] = {"id": step_id, "may_fail": step.may_fail, "host": self.host}
        timeout = self.seconds("timeout", step.timeout)
        if isinstance(step, ServeStep):
            if listens := step.port is not False:
                self.check_port(step_id)
            ready = self.url_path("ready", str(step.ready)) if listens and step.ready is not False else None
            own = {"port": self.ports[step_id], "ready": ready, "listens": listens}
            self.servers[step_id] = PlannedServe.model_validate(
                {**common, **self.process(step, timeout), **own}
            )
            return self.servers[step_id]
        if isinstance(step, RunStep):
            own = {"result": self.result_file(step)}
            return PlannedRun.model_validate({**common, **self.process(step, timeout), **own})
        if isinstance(step, RequestStep):
            return PlannedRequest.model_validate(
                {**common, **self.request(step, timeout), "timeout": timeout}
            )
        if isinstance(step, MemoryStep):
            return PlannedMemory.model_validate({**common, **self.beside("memory", step.memory, step)})
        if isinstance(step, StopStep):
            stop = PlannedStop.model_validate(
                {**common, **self.beside("stop", step.stop, step), "timeout": timeout}
            )
            del self.servers[stop.server]
            return stop
        return PlannedWait.model_validate({**common, "seconds": self.seconds("wait", step.wait, zero=True)})

    def host_of(self, step: Step) -> int:
        with self.key("host"):
            host, count = render(0 if step.host is None else step.host, self.names), len(self.hosts)
            if type(host) is not int or host < 0:
                raise ValueError(f"must be a whole number from 0, not {host!r}.")
            if host >= count:
                raise ValueError(
                    f"there is no host {host}: the variant has {count}, counted from 0. "
                    f"Correct it, or give the variant's hardware `hosts = {host + 1}`."
                )
            return host

    def beside(self, key: str, template: str, step: MemoryStep | StopStep) -> dict[str, object]:
        server = self.server(key, template)
        with self.key("host"):
            if step.host is not None and self.host != server.host:
                raise ValueError(f"the server {server.id!r} is on host {server.host}. Leave `host` out.")
        return {"server": server.id, "host": server.host}

    def check_port(self, step_id: str) -> None:
        with self.key("port"):
            for other in self.listeners:
                if (self.servers[other].host, self.ports[other]) == (self.host, self.ports[step_id]):
                    raise ValueError(
                        f"the server {other!r} has port {self.ports[other]} too. Give each its own."
                    )

    def process(self, step: ServeStep | RunStep, timeout: float) -> dict[str, object]:
        count = self.scenario.variants[self.variant].hardware.count
        with self.key("devices"):
            devices = render(step.devices, self.names)
            if devices is not None and not (
                isinstance(devices, list)
                and all(type(index) is int and 0 <= index < count for index in devices)
            ):
                raise ValueError(f"must be a list of indexes from 0 to {count - 1}, not {devices!r}.")
        self.launcher = Launcher(self.facts.launches, self.data, self.facts.packages, marking=True)
        marked = self.command_and_variables(step)
        with self.key("serve" if isinstance(step, ServeStep) else "run"):
            self.launcher.settle(*marked, self.scenario.folder)
        command, env = self.command_and_variables(step)
        wanted = wanted_of(self.scenario, self.number, command, timeout)
        observed = observe(command, wanted, self.scenario.folder)
        self.scripts.update(observed.scripts)
        self.unseen += observed.unseen
        return {
            "command": command,
            "timeout": timeout,
            "env": env,
            "devices": devices,
            "helper": step.helper,
            "observed_command": None if observed.command == command else observed.command,
            "observed_scripts": {path: text for path, text in observed.scripts.items() if text},
            "follow_files": wanted.stderr,
        }

    def command_and_variables(self, step: ServeStep | RunStep) -> tuple[str, dict[str, str]]:
        command = (
            self.text("serve", step.serve) if isinstance(step, ServeStep) else self.text("run", step.run)
        )
        templates = {**self.scenario.environment(self.variant).env, **step.env}
        return command, {name: self.text(f"env.{name}", str(value)) for name, value in templates.items()}

    def result_file(self, step: RunStep) -> str | None:
        if step.result is None:
            return None
        path = PurePosixPath(self.text("result", step.result))
        with self.key("result"):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError('must be a file within the scenario\'s folder, such as "result.json".')
        return str(path)

    def server(self, key: str, template: str | None) -> PlannedServe:
        """The running server of that name, or with no name the last one that listens."""
        server = (
            self.text(key, template) if template else next(reversed(self.listeners or self.servers), None)
        )
        with self.key(key):
            if server is None or not self.servers:
                raise ValueError("no server is running here. Put a `serve` step before this one.")
            if server not in self.servers:
                raise ValueError(f"no server {server!r} is running here. {suggest(server, self.servers)}")
        return self.servers[server]

    def request(self, step: RequestStep, timeout: float) -> dict[str, object]:
        server = self.server("to" if step.to else "request", step.to)
        with self.key("to" if step.to else "request"):
            if not server.listens:
                raise ValueError(f"the server {server.id!r} has `port = false`. Ask one that listens.")
        host = server.host if step.host is None else self.host
        leave_after = None if step.leave_after is None else self.seconds("leave_after", step.leave_after)
        with self.key("leave_after"):
            if leave_after is not None and leave_after >= timeout:
                raise ValueError(f"must be less than the step's timeout of {timeout:g} s.")
        self.data["port"] = server.port
        with self.key("json"):
            payload = None if step.payload is None else json.dumps(render(step.payload, self.names))
        return {
            "path": self.url_path("request", step.request),
            "port": server.port,
            "host": host,
            "address": None if host == server.host else self.hosts[server.host].address,
            "payload": payload,
            "body": step.body and self.text("body", step.body),
            "headers": {name: self.header(name, str(value)) for name, value in step.headers.items()},
            "count": None if step.count is None else self.whole_number("count", step.count, _MOST_REQUESTS),
            "concurrency": self.whole_number("concurrency", step.concurrency, _MOST_CONNECTIONS),
            "background": step.background,
            "leave_after": leave_after,
        }

    def header(self, name: str, template: str) -> str:
        value = self.text(f"headers.{name}", template)
        with self.key(f"headers.{name}"):
            if not name.isascii() or set(name) & set(": \t\r\n") or set(value) & set("\r\n"):
                raise ValueError("is not a valid HTTP header. Keep it on one line, with a plain name.")
        return value

    def url_path(self, key: str, template: str) -> str:
        path = self.text(key, template)
        with self.key(key):
            if not path.startswith("/"):
                raise ValueError(f'{path!r} is not a path. Start it with "/", and leave out host and port.')
        return path

    def text(self, key: str, template: str) -> str:
        with self.key(key):
            text = render_text(template, self.names)
            if "\0" in text:
                raise ValueError("must not hold a NUL character.")
            return text

    def seconds(self, key: str, template: object, *, zero: bool = False) -> float:
        with self.key(key):
            value = render(template, self.names)
            if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
                raise ValueError(f"must be a number of seconds, not {value!r}.")
            if value < 0 or (value == 0 and not zero):
                raise ValueError(f"must be more than 0 seconds, not {value!r}.")
            return value

    def whole_number(self, key: str, template: object, most: int) -> int:
        with self.key(key):
            value = render(template, self.names)
            if type(value) is not int or not 1 <= value <= most:
                raise ValueError(f"must be a whole number from 1 to {most}, not {value!r}.")
            return value

    @contextmanager
    def key(self, key: str) -> Iterator[None]:
        """Blame a key of the present step for whatever is wrong within."""
        try:
            yield
        except (ExpressionError, ValueError) as error:
            variant = f" (variant {self.variant})" if len(self.scenario.variants) > 1 else ""
            raise UsageError(f"{self.scenario.file}: steps[{self.number}].{key}{variant}: {error}") from error
