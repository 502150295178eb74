"""Write reproduce.py: a plan's steps as literals, and the call that runs and judges them."""

import pprint
from collections.abc import Mapping

from harness.scenario import Plan

_SCRIPT = '''\
"""Reproduce a bug: run these steps, and judge them by the checks in scenario/scenario.toml.

judge/ holds the code that `repro run` uses for both. The exit code is the verdict:
0 passed, 1 reproduced, 2 other-failure, and 3 error, which says nothing about the engine.
"""

import os
import sys

ATTEMPTS = {attempts}

# Every process is given these.
VARIABLES = {variables}

{remark}STEPS = [
{steps}]

if __name__ == "__main__":
    sys.path.insert(0, os.path.join(os.path.dirname(os.path.realpath(__file__)), "judge"))
    try:
        from launcher import main
    except Exception as error:
        print("== error: judge/ cannot be loaded. Copy the whole folder, and use Python 3.8 or newer.", error)
        sys.exit(3)
    main(STEPS, VARIABLES, ATTEMPTS)
'''
_ON_OBSERVED = (
    "# `observed_command` and `observed_scripts` run in place of what would hide output from the log.\n"
)


def write_script(plan: Plan, variables: Mapping[str, str], attempts: int) -> str:
    steps = [
        {"id": step.id, "kind": step.kind, **step.model_dump(mode="json", exclude_defaults=True)}
        for step in plan.steps
    ]
    return _SCRIPT.format(
        attempts=attempts,
        remark=_ON_OBSERVED * any(key.startswith("observed_") for step in steps for key in step),
        variables=_literal(variables, ""),
        steps="".join(f"    {_literal(step, '    ')},\n" for step in steps),
    )


def _literal(table: Mapping[str, object], indent: str) -> str:
    """One key on a line."""
    entries = []
    for key, value in table.items():
        start = f"{indent}    {key!r}: "
        text = pprint.pformat(value, width=100, sort_dicts=False).replace("\n", "\n" + " " * len(start))
        entries.append(f"{start}{text},\n")
    return f"{{\n{''.join(entries)}{indent}}}" if entries else "{}"
