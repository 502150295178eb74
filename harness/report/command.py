"""The command that runs a cell again."""

import shlex

from harness.report.runs import Run


def rerun_command(run: Run) -> str:
    result = run.result
    words = ["repro", "run", result.scenario, "--variant", result.variant]
    if result.target:
        words += ["--at", result.target]
    if result.as_of:
        words += ["--as-of", result.as_of.isoformat()]
    if len(result.attempts) > 1:
        words += ["--attempts", str(len(result.attempts))]
    # Left to itself, a run takes Docker for real devices and a venv for the rest.
    if result.backend and (result.backend != "venv" or result.hardware.needs_devices):
        words += ["--backend", result.backend]
    if image := result.image:
        words += ["--image", "official"] if image.name == image.base else ["--base-image", image.base]
    return shlex.join(words)
