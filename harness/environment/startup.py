"""What every Python process of an environment runs first, and what makes it work during a build."""

from pathlib import Path

from harness import emulator
from harness.driver import stacks

STARTUP_FILE = "repro_matrix.pth"
# Lines reach the log as they would a terminal. PYTHONUNBUFFERED would tear those of several processes apart.
_LINE_BUFFERING = "import sys; sys.stdout and sys.stdout.reconfigure(line_buffering=True)\n"
STARTUP_LINES = _LINE_BUFFERING + stacks.STARTUP_LINE + emulator.STARTUP_LINE


def build_variables(
    logs: Path, runtime: Path = emulator.RUNTIME, toolkit: Path | None = None
) -> dict[str, str]:
    """Let a build import torch although NVIDIA's libraries are withheld. The build sees no device."""
    return {**emulator.variables("cuda", 1, logs, runtime, toolkit=toolkit), "CUDA_VISIBLE_DEVICES": ""}
