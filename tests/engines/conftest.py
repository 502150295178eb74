"""Tests on real engines. They install several gigabytes for each release."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# These are scenarios: their files run in an engine's environment, not under pytest.
collect_ignore = [file.parent.name for file in Path(__file__).parent.glob("*/scenario.toml")]


@pytest.fixture
def run_cells(tmp_path):
    """Call `repro run` with the given arguments, and return its cells."""

    def run(*arguments):
        command = [
            sys.executable,
            "-m",
            "harness",
            "run",
            *arguments,
            "--json",
            "--results",
            tmp_path / "results",
        ]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert finished.stdout, finished.stderr
        return json.loads(finished.stdout)["cells"]

    return run
