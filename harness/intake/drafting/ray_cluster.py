"""The steps that start a report's Ray cluster, over which one command spreads the engine."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting.addresses import address_of, is_local, network_variables, split_address
from harness.intake.drafting.groups import LOCAL_SIZE, MOST_HOSTS, SIZE
from harness.intake.drafting.steps import ALL_HOSTS, DraftStep, Notes, step_env
from harness.intake.finding import setup
from harness.intake.finding.command import RAY_START, Command
from harness.intake.finding.findings import Findings
from harness.intake.finding.sites import Place

_HEAD = "ray_head"
_ADDRESS = f"{address_of(0)}:{marks.template(f'ports.{_HEAD}')}"
_WAIT = "import ray, sys, time\nray.init()\nwhile len(ray.nodes()) < int(sys.argv[1]): time.sleep(1)"
_SECONDS_TO_JOIN = 300
_USUAL_DEVICES = {"cuda": 8, "ascend": 16}


@dataclass(frozen=True)
class RayCluster:
    nodes: Sequence[Command]
    """The head comes first."""

    @property
    def env(self) -> dict[str, str]:
        """For the command that starts the engine."""
        return network_variables(self.nodes[0], 0, {}) | {"RAY_ADDRESS": _ADDRESS}

    def beside_head(self, command: Command) -> Command:
        emulated = {LOCAL_SIZE: "1"} if command.number(LOCAL_SIZE) else {}
        flags = {"--data-parallel-address": address_of(0)} if command.has("--data-parallel-address") else {}
        env = {**command.env, **network_variables(command, 0, {}), **self.env}
        return replace(command, env=env, place=Place(flags=flags, emulated_flags=emulated))

    def around(self, steps: Sequence[DraftStep], kind: str, notes: Notes) -> list[DraftStep]:
        """The given steps need their devices from the whole cluster."""
        whole = [max(step.devices[index] for step in steps) for index in (0, 1)]
        each = (math.ceil(whole[0] / len(self.nodes)) or 1, math.ceil(whole[1] / 2) or 1)
        if each[0] > _USUAL_DEVICES.get(kind, each[0]):
            notes.miss(
                "hardware", f"Each host would need {each[0]} devices. The report may have more machines."
            )
        started = [self._step(host, kind) for host in range(len(self.nodes))]
        started[0].vars["ray_devices"], started[0].vars["ray_nodes"] = each, (len(self.nodes), 2)
        for step in (*started, *steps):
            step.devices = each if step.devices != (0, 0) or step in started else step.devices
        keys = {
            "id": "ray_joined",
            "helper": True,
            "timeout": _SECONDS_TO_JOIN,
            "env": {"RAY_ADDRESS": _ADDRESS},
        }
        wait = f"python -c {marks.shell_word(_WAIT)} {marks.template('ray_nodes')}"
        return [*started, DraftStep({**keys, "run": wait}, "Wait until every host has joined."), *steps]

    def _step(self, host: int, kind: str) -> DraftStep:
        node, count = self.nodes[host], marks.template("ray_devices")
        env = {**(node.env if node.site.env is None else node.site.env), **network_variables(node, host, {})}
        joins = f"--address {_ADDRESS}" if host else f"--head --port {marks.template('port')}"
        resources = json.dumps({"NPU": 0}).replace("0", f"{count} ")
        devices = f"--resources '{resources}'" if kind == "ascend" else f"--num-gpus {count}"
        step = DraftStep({"id": f"ray_worker_{host}" if host else _HEAD})
        if host > 1:
            step.keys["if"], step.vars[ALL_HOSTS] = ALL_HOSTS, (True, False)
        step.keys |= {
            "host": host,
            "helper": True,
            **({"port": False} if host else {"ready": False}),
            **step_env(replace(node, env=env)),
            "serve": f"ray start --block {joins} --node-ip-address {address_of(host)} {devices}",
        }
        return step


def find_workers(findings: Findings) -> list[Command]:
    """Each `ray start` that joins another machine."""
    joined = ((node, split_address(node.value("--address") or "")[0]) for node in findings.ray_nodes)
    return [node for node, address in joined if address and not is_local(address)]


def find_cluster(findings: Findings, start: Command, notes: Notes) -> RayCluster | None:
    """`start` is the command that starts the engine. None for a cluster of one machine."""
    heads = [node for node in findings.ray_nodes if node.has("--head")]
    workers = find_workers(findings)
    told, size, local = findings.clues.machines, start.number(SIZE), start.number(LOCAL_SIZE)
    by_ranks = size // local if size and local and start.value("--data-parallel-backend") == "ray" else 0
    asks_for_ray = start.value("--distributed-executor-backend") == "ray" or start.has("--worker-use-ray")
    is_too_large = start.engine == "vllm" and setup.devices_needed(start) > _USUAL_DEVICES["cuda"]
    is_told = told.several and not told.one and (heads or asks_for_ray or is_too_large)
    if not (workers or by_ranks > 1 or is_told):
        return None
    bare = Command(RAY_START, (), None)
    if not workers:
        notes.miss(
            "command", "The report does not show how its Ray cluster was started. Plain commands stand in."
        )
    head = next(iter(heads), bare)
    workers = workers or [replace(head, site=replace(head.site, env=start.env))]
    given = head.number("--num-gpus") or len(setup.visible_devices(head))
    by_devices = math.ceil(setup.devices_needed(start) / given) if given else 0
    count = min(MOST_HOSTS, max(1 + len(workers), by_ranks or told.count or by_devices))
    return RayCluster([head, *workers, *[workers[-1]] * count][:count])
