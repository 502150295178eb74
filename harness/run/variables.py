"""The clean set of variables that steps start with. Nothing of the user's leaks in, tokens least of all."""

import os
from collections.abc import Mapping, Sequence

from harness import emulator
from harness.backends import Job
from harness.hardware import VISIBILITY_VARIABLES
from harness.scenario import Hardware, Plan
from harness.scenario.plan import PlannedRun, PlannedServe

# With `network = true`, a step must be able to get out the way the user does.
_WAY_OUT = (
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "ssl_cert_file",
    "ssl_cert_dir",
    "requests_ca_bundle",
    "curl_ca_bundle",
    "hf_endpoint",
)


def cell_variables(job: Job, hardware: Hardware) -> dict[str, str]:
    variables = {
        "HOME": str(job.home),
        "TMPDIR": str(job.temporary),
        "USER": "repro",
        "LANG": "C.UTF-8",
        "PYTHONNOUSERSITE": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **dict.fromkeys(VISIBILITY_VARIABLES.values(), ""),  # No device but those that the cell is given.
    }
    if job.network:
        variables |= {name: value for name, value in os.environ.items() if name.lower() in _WAY_OUT}
    else:
        variables["HF_HUB_OFFLINE"] = "1"
    if hardware.emulated:
        variables |= emulator.variables(hardware.kind, hardware.count, job.logs)
    return variables


def driver_steps(
    plan: Plan, variables: Mapping[str, str], hardware: Hardware, devices: Sequence[str]
) -> list[dict[str, object]]:
    """The plan's steps, each with all its variables. `devices` are the cell's, as variables name them."""
    steps = []
    for step in plan.steps:
        dumped = step.model_dump()
        if isinstance(step, PlannedServe | PlannedRun):
            visible = {}
            if hardware.kind in VISIBILITY_VARIABLES:
                chosen = devices if step.devices is None else [devices[index] for index in step.devices]
                visible[VISIBILITY_VARIABLES[hardware.kind]] = ",".join(chosen)
            dumped["env"] = {**variables, **visible, **step.env}
        steps.append(dumped)
    return steps
