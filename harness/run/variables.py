"""The clean set of variables that steps start with. Nothing of the user's leaks in, tokens least of all."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import emulator
from harness.driver import stacks
from harness.errors import SetupError
from harness.sandbox.devices import VISIBILITY_VARIABLES
from harness.sandbox.job import CERTIFICATE_VARIABLES, Job
from harness.scenario.format import Hardware
from harness.scenario.plan import Plan, PlannedRun, PlannedServe

QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# With `network = true`, a step must be able to get out the way the user does.
_WAY_OUT = ("http_proxy", "https_proxy", "no_proxy", "hf_endpoint", *CERTIFICATE_VARIABLES)


def cell_variables(
    job: Job, hardware: Hardware, devices: Sequence[int], runtime: Mapping[str, str]
) -> dict[str, str]:
    """`devices` are the cell's, as the visibility variable names them. `runtime` is the environment's own."""
    own, _, system = runtime.get("PATH", "").partition(os.pathsep)
    toolkit = str(emulator.toolkit() / "bin") if hardware.emulated else None
    variables = {
        **runtime,
        "PATH": os.pathsep.join(filter(None, [own, toolkit, str(job.tools), system])),
        "HOME": str(job.home),
        "TMPDIR": str(job.temporary),
        "USER": "repro",
        "LANG": "C.UTF-8",
        "PYTHONNOUSERSITE": "1",
        stacks.VARIABLE: str(job.stacks),
        **QUIET,
        **dict.fromkeys(VISIBILITY_VARIABLES.values(), ""),  # No device but those that the cell is given.
        **visibility(hardware, devices),
    }
    if job.network:
        variables |= {name: value for name, value in os.environ.items() if name.lower() in _WAY_OUT}
    else:
        variables["HF_HUB_OFFLINE"] = "1"
    if hardware.emulated:
        variables |= emulator_variables(hardware, job.notes, emulator.RUNTIME, emulator.toolkit())
    return variables


def emulator_variables(hardware: Hardware, logs: Path, runtime: Path, toolkit: Path) -> dict[str, str]:
    return emulator.variables(
        hardware.kind,
        hardware.count,
        logs,
        runtime,
        profile=hardware.profile,
        memory_gb=hardware.memory_gb,
        toolkit=toolkit,
    )


def visibility(
    hardware: Hardware, devices: Sequence[int], indexes: Sequence[int] | None = None
) -> dict[str, str]:
    """The variable that shows a process the cell's devices, or those at a step's `indexes`."""
    if hardware.kind not in VISIBILITY_VARIABLES:
        return {}
    chosen = devices if indexes is None else [devices[index] for index in indexes]
    return {VISIBILITY_VARIABLES[hardware.kind]: ",".join(map(str, chosen))}


def step_variables(
    step: PlannedServe | PlannedRun, hardware: Hardware, devices: Sequence[int]
) -> dict[str, str]:
    """What a step sets beyond the cell's variables."""
    variables = {**({} if step.devices is None else visibility(hardware, devices, step.devices)), **step.env}
    name = VISIBILITY_VARIABLES.get(hardware.kind, "")
    if hardware.needs_devices and step.env.get(name):
        # A command copied from a report counts devices from 0. It must not reach those of another cell.
        indexes = [entry.strip() for entry in step.env[name].split(",")]
        if not all(index.isdecimal() and int(index) < len(devices) for index in indexes):
            raise SetupError(
                f"The step {step.id!r} sets {name} beyond the cell's {hardware}. Use the key `devices`."
            )
        variables |= visibility(hardware, devices, [*map(int, indexes)])
    return variables


def driver_steps(
    plan: Plan, variables: Mapping[str, str], hardware: Hardware, devices: Sequence[int]
) -> list[dict[str, object]]:
    """The plan's steps, each with all its variables."""
    steps = []
    for step in plan.steps:
        dumped = step.model_dump()
        if isinstance(step, PlannedServe | PlannedRun):
            dumped["command"] = step.observed_command or step.command
            dumped["env"] = {**variables, **step_variables(step, hardware, devices)}
        steps.append(dumped)
    return steps
