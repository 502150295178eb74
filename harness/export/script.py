"""Write reproduce.py: script_parts.py, and after it a plan's steps as calls.

Every value goes in as a literal.
"""

import json
import pprint
from collections.abc import Mapping
from pathlib import Path

from harness.run.variables import step_variables
from harness.scenario import Hardware, Plan, Symptom
from harness.scenario.plan import (
    PlannedMemory,
    PlannedRequest,
    PlannedRun,
    PlannedServe,
    PlannedStep,
    PlannedStop,
)


def write_script(plan: Plan, symptom: Symptom, hardware: Hardware, variables: Mapping[str, str]) -> str:
    ending = {
        "traceback": (symptom.exception, symptom.message, symptom.function)
        if symptom.names_traceback
        else None,
        "pattern": symptom.log and symptom.log.pattern,
        "also": [condition.source for condition in symptom.when],
        "helpers": [step.id for step in plan.steps if step.helper],
        "may_fail": [step.id for step in plan.steps if step.may_fail],
    }
    calls = [_call("os.environ.update", dict(variables)), *(_step(step, hardware) for step in plan.steps)]
    parts = Path(__file__).with_name("script_parts.py").read_text()
    keywords = "".join(f"        {name}={value!r},\n" for name, value in ending.items())
    return (
        f"{parts}\n\ndef steps() -> None:\n{''.join(calls)}\n\n"
        f'if __name__ == "__main__":\n    main(\n        steps,\n{keywords}    )\n'
    )


def _step(step: PlannedStep, hardware: Hardware) -> str:
    if isinstance(step, PlannedServe | PlannedRun):
        common = {"timeout": step.timeout, "env": step_variables(step, hardware, range(hardware.count))}
        if isinstance(step, PlannedServe):
            return _call("serve", step.id, step.command, port=step.port, ready=step.ready, **common)
        return _call(
            "run", step.id, step.command, **common, **({"result": step.result} if step.result else {})
        )
    if isinstance(step, PlannedRequest):
        given: dict[str, object] = {"body": step.body, "headers": step.headers, "count": step.count}
        given |= {"background": step.background, "leave_after": step.leave_after}
        given = {name: value for name, value in given.items() if value}
        given |= {"concurrency": step.concurrency} if step.count else {}
        given |= {} if step.payload is None else {"payload": json.loads(step.payload)}
        return _call("request", step.id, step.path, port=step.port, timeout=step.timeout, **given)
    if isinstance(step, PlannedMemory):
        return _call("memory", step.id, step.server)
    if isinstance(step, PlannedStop):
        return _call("stop", step.server, timeout=step.timeout)
    return _call("wait", step.seconds)


def _call(function: str, *arguments: object, **keywords: object) -> str:
    lines = [*map(_literal, arguments), *(f"{name}={_literal(value)}" for name, value in keywords.items())]
    return f"    {function}(\n" + "".join(f"        {line},\n" for line in lines) + "    )\n"


def _literal(value: object) -> str:
    return pprint.pformat(value, width=100, sort_dicts=False).replace("\n", "\n        ")
