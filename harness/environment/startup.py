"""What every Python process of an environment runs first, and what makes it work during a build."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness import emulator
from harness.driver import debugger, stacks
from harness.environment.commits.project import Project

STARTUP_FILE = "repro_matrix.pth"
# Lines reach the log as they would a terminal. PYTHONUNBUFFERED would tear those of several processes apart.
_LINE_BUFFERING = "import sys; sys.stdout and sys.stdout.reconfigure(line_buffering=True)\n"
STARTUP_LINES = _LINE_BUFFERING + stacks.STARTUP_LINE + debugger.STARTUP_LINE + emulator.STARTUP_LINE


def build_variables(
    logs: Path, runtime: Path = emulator.RUNTIME, toolkit: Path | None = None
) -> dict[str, str]:
    """Let a build import torch although NVIDIA's libraries are withheld. The build sees no device."""
    return {**emulator.variables("cuda", 1, logs, runtime, toolkit=toolkit), "CUDA_VISIBLE_DEVICES": ""}


# Keep the C++ files in which a package that we build declares its operators. Where no extension was compiled,
# the emulator reads the operators' schemas from them.

FOLDER = "repro_bindings"
"""Within site-packages. It has one folder for each package, named as in the lock."""
_BINDING = re.compile(r"csrc/(?:.*/)?(?:[^/]*binding[^/]*|pybind)\.cpp")


def in_tree(tree: Path) -> dict[str, bytes]:
    files = {file.relative_to(tree).as_posix(): file for file in tree.glob("csrc/**/*.cpp") if file.is_file()}
    return {path: file.read_bytes() for path, file in files.items() if _BINDING.fullmatch(path)}


def in_commit(project: Project) -> dict[str, bytes]:
    """Read from the commit itself: its wheel may have been made from another commit's."""
    return {path: os.fsencode(project.read(path) or "") for path in project.files if _BINDING.fullmatch(path)}


def write(files: Mapping[str, bytes], package: str, site_packages: Path) -> None:
    for path, data in files.items():
        if ".." not in path.split("/"):
            file = site_packages / FOLDER / package / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
