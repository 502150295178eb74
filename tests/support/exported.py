"""Running an exported folder on this machine."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.project import PATIENCE


def start_script(folder: Path, *arguments: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-I", "../reproduce.py", *arguments],
        cwd=folder / "scenario",
        env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def run_script(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    with start_script(folder, *arguments) as process:
        output = process.communicate(timeout=PATIENCE)[0]
    print(output)  # Shown when the test fails.
    return subprocess.CompletedProcess(process.args, process.returncode, output)
