"""Keep the C++ files in which a package that we build declares its operators.

Where no extension was compiled, the emulator reads the operators' schemas from them.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness.environment.commits.project import Project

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
