"""Install wheels that nobody vouches for, so that none of their code runs on the host.

An environment's Python runs the .pth files of its packages, and uv runs that Python to learn about it. So
these wheels come last, uv is shown only the base Python, and it installs into an empty folder.
"""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from harness.environment.index.uv import Uv
from harness.errors import SetupError
from harness.files import remove_tree

# For a Python with a long path, installers write three lines, of which the shell runs the second.
_FIRST_LINES = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n")


def install_apart(uv: Uv, python: Path, arguments: Sequence[str | Path], what: str) -> None:
    """`python` is the environment's. `arguments` name the wheels, from the folder that holds it."""
    prefix, base = python.parents[1], python.resolve()
    staged = prefix.with_name("staged")
    # Past uv's cache, whose files other environments share.
    command: list[str | Path] = ["pip", "install", "--python", base, "--prefix", staged, "--no-deps"]
    command += ["--only-binary=:all:", "--no-cache", "--link-mode=copy", *uv.index_arguments]
    uv.run([*command, *arguments], doing=f"install {what} from wheels, as it is confined", cwd=prefix.parent)
    for file in [Path(parent, name) for parent, _, names in os.walk(staged) for name in names]:
        place = prefix / (name := file.relative_to(staged))
        if file.is_symlink() or place.resolve() != prefix.resolve() / name:
            raise SetupError(f"A package of {what} would replace the link at {name}. Leave that package out.")
        if name.parts[0] == "bin":
            _point_script(file, base, python)
        place.parent.mkdir(parents=True, exist_ok=True)
        file.replace(place)  # Not written to: what is there may be a hard link into another environment.
    remove_tree(staged)


def _point_script(script: Path, base: Path, python: Path) -> None:
    data = script.read_bytes()
    if (found := _FIRST_LINES.match(data)) and os.fsencode(base.name) in found[0]:
        start = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
        script.write_bytes(os.fsencode(start) + data[found.end() :])
