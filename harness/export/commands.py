"""A plan as commands for a shell."""

import shlex
from collections.abc import Mapping, Sequence

from harness.run.variables import step_variables
from harness.scenario import Hardware, Plan
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)


def shared_variables(plan: Plan, hardware: Hardware, devices: Sequence[int]) -> dict[str, str]:
    """Those that every process of the plan is given."""
    each = [
        step_variables(step, hardware, devices)
        for step in plan.steps
        if isinstance(step, PlannedServe | PlannedRun)
    ]
    return (
        {name: value for name, value in each[0].items() if all(other.get(name) == value for other in each)}
        if each
        else {}
    )


def shell_commands(plan: Plan, hardware: Hardware, devices: Sequence[int]) -> str:
    """For a shell that has the shared variables set."""
    shared = shared_variables(plan, hardware, devices)
    named = {step.server for step in plan.steps if isinstance(step, PlannedMemory | PlannedStop)}
    groups = {step.id: f"server_{number}" for number, step in enumerate(plan.steps, 1) if step.id in named}
    lines = []
    for step in plan.steps:
        lines.append(f"# {step.id}{_remark(step)}")
        if isinstance(step, PlannedServe | PlannedRun):
            own = {
                name: value
                for name, value in step_variables(step, hardware, devices).items()
                if name not in shared
            }
            lines.append(_process(step, own) + (f" {groups[step.id]}=$!" if step.id in groups else ""))
        elif isinstance(step, PlannedMemory):
            lines.append(f'ps -o pid,rss,args -p "$(pgrep -d, -g "${groups[step.server]}")"')
        elif isinstance(step, PlannedStop):
            lines.append(f'kill -TERM "-${groups[step.server]}"; wait "${groups[step.server]}"')
        else:
            lines.append(_curl(step) if isinstance(step, PlannedRequest) else f"sleep {step.seconds:g}")
    return "\n".join(lines)


def _remark(step: PlannedStep) -> str:
    if isinstance(step, PlannedServe):
        return f": a server, on port {step.port}"
    if isinstance(step, PlannedRequest) and step.count:
        return f": {step.count} times, {step.concurrency} at once"
    return ""


def _process(step: PlannedServe | PlannedRun, variables: Mapping[str, str]) -> str:
    command = step.command.strip()
    closing = "\n)" if "#" in command or "\n" in command else ")"  # Not within a comment or a here-document.
    if variables:
        command = f"export {shlex.join(f'{name}={value}' for name, value in variables.items())}; {command}"
    if isinstance(step, PlannedServe):
        return f"( {command}{closing} &"
    return f"( {command}{closing}" if variables else command


def _curl(step: PlannedRequest) -> str:
    words = ["curl", "--globoff", f"http://127.0.0.1:{step.port}{step.path}"]
    data = f"@{step.body}" if step.body else step.payload
    headers = step.headers if data is None else {"Content-Type": "application/json", **step.headers}
    words += (word for name, value in headers.items() for word in ("-H", f"{name}: {value}"))
    words += ["--max-time", f"{step.leave_after:g}"] if step.leave_after else []
    return shlex.join(words if data is None else [*words, "--data-binary", data]) + " &" * step.background
