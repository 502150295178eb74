"""The texts that an exported folder gets: reproduce.py and README.md."""

import pprint
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.run.cell import Cell
from harness.sandbox.job import CONTROL_NODES, DRIVER_FILES, cann_setup
from harness.scenario.expectation import Expected
from harness.scenario.plan import Plan

# Write reproduce.py: a plan's steps as literals, and the call that runs and judges them.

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


# The README of an exported folder: how to run it, and what to expect.

_EXPECTATIONS = {
    "reproduced": "This release has the bug.",
    "passed": "This release is not expected to have the bug.",
    "other-failure": "This release is expected to fail, but not with this bug.",
}
_SLOWDOWN = """\
A slowdown is judged against its baseline, and this folder holds one release. After a healthy run, the script
prints the measure and ends with `error`. Compare the number with that of an export of the baseline.

"""
_VERDICTS = """\
The script prints every log and answer, and then its verdict and the reason.

| Exit code | Verdict | Meaning |
|---|---|---|
| 0 | `passed` | Every step ran, and what a healthy release does holds |
| 1 | `reproduced` | The bug's symptom holds |
| 2 | `other-failure` | The engine failed, but not with this bug |
| 3 | `error` | Something other than the engine failed. This says nothing about the bug |

## Without Docker

Activate an environment that has the engine, and run `python reproduce.py`. Models go under models/.
judge/ holds the code that runs and judges the steps, and its libraries. The engine sees none of it.
If those libraries do not fit your Python, `python reproduce.py --prepare` fetches others into judge/.
"""


@dataclass(frozen=True)
class OutsideModel:
    """A model that is not in the folder."""

    source: str
    """Its name on the Hub, or that of its local folder."""
    is_local: bool


def write_readme(
    cell: Cell, expected: Expected, models: Mapping[str, OutsideModel], left_out: str | None
) -> str:
    """`models` are by their path within the container. `left_out` tells of files that are not there."""
    document = cell.scenario.document
    symptom = document.symptom
    signs = {"exception": symptom.exception, "message": symptom.message, "function": symptom.function}
    lines = [
        f"{key}: {value}"
        for key, value in {**signs, "log": symptom.log and symptom.log.pattern}.items()
        if value
    ]
    emulation = (
        "The devices are emulated: the engine's own code runs on the CPU, and emulator/ and toolkit/ stand "
        "in for the vendor's libraries and the kernels. No file of the engine is changed. Packages that only "
        "a real device can use are not installed.\n\n"
    )
    return (
        "# Reproduce a bug\n\n"
        + _block(
            "text", [document.title, *filter(None, [document.url]), f"{cell.target}, on {cell.hardware}"]
        )
        + emulation * cell.hardware.emulated
        + "## Run\n\n"
        + (_block("text", [left_out]) if left_out else "")
        + _block("sh", list(_commands(cell, models)))
        + "The steps are in reproduce.py, and the checks in scenario/scenario.toml.\n\n"
        + f"## What to expect\n\n{_EXPECTATIONS[expected]} Where the bug is, this holds:\n\n"
        + _block(
            "text",
            [*lines, *(condition.source for condition in symptom.when)]
            or [str(document.slowdown or "(no symptom is given)")],
        )
        + "On a healthy release, this holds instead:\n\n"
        + _block("text", [condition.source for condition in document.success.when])
        + _SLOWDOWN * bool(document.slowdown)
        + _VERDICTS
    )


def _commands(cell: Cell, models: Mapping[str, OutsideModel]) -> Iterator[str]:
    hardware = cell.hardware
    yield "docker build --tag reproduction ."
    words = [
        "--rm",
        "--shm-size=8g",
        *([] if cell.environment.network else ["--network=none", "--hostname=localhost"]),
    ]
    command = ""
    if hardware.needs_devices and hardware.kind == "cuda":
        words.append(f"--gpus={hardware.count}")
    elif hardware.needs_devices:
        nodes = (*(f"/dev/davinci{number}" for number in range(hardware.count)), *CONTROL_NODES)
        words += [
            *(f"--device={node}" for node in nodes),
            *(f"--volume={path}:{path}:ro" for path in DRIVER_FILES),
        ]
        command = f" bash -c {shlex.quote(cann_setup() + 'python /repro/reproduce.py')}"
    for inside, model in models.items():
        if model.is_local:
            words.append('--volume="$PWD"' + shlex.quote(f"/../{model.source}:{inside}:ro"))
        else:
            repo, _, revision = model.source.partition("@")
            folder = f"../{repo.replace('/', '--')}"
            yield shlex.join(
                ["hf", "download", repo, "--local-dir", folder, *["--revision", revision] * bool(revision)]
            )
            words.append(f'--volume="$PWD/{folder}:{inside}:ro"')
    yield "docker run " + " \\\n  ".join([*words, f"reproduction{command}"])


def _block(language: str, lines: list[str]) -> str:
    """A fence longer than any run of backticks within, so that the text stays text."""
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}\n\n"
