"""What a container needs of the host for its steps to run as they would in a venv."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.backends.base import CERTIFICATE_VARIABLES, Job


def with_link_targets(paths: Iterable[Path]) -> list[Path]:
    """A model's folder may hold links to files elsewhere, at any depth, which must be mounted too."""
    found = list(paths)
    walked = set()
    for path in found:  # It grows meanwhile.
        if not path.is_dir() or path.resolve() in walked:
            continue
        walked.add(path.resolve())
        for link in (inner for inner in path.rglob("*") if inner.is_symlink() and inner.exists()):
            target = Path(os.path.normpath(link.parent / link.readlink()))
            if target.exists() and not target.is_relative_to(path) and target not in found:
                found.append(target)
    return found


def certificates() -> list[Path]:
    """The files and folders that the user's variables name, which steps with a network inherit."""
    values = (value for name, value in os.environ.items() if name.lower() in CERTIFICATE_VARIABLES)
    paths = (Path(path) for value in values for path in value.split(os.pathsep))
    return [path for path in paths if path.is_absolute() and path.exists()]


def write_accounts(job: Job, user: str, present: Mapping[str, str]) -> dict[str, Path]:
    """Give the image's /etc/passwd and /etc/group with the caller added, where they lack the caller."""
    uid, gid = user.split(":")
    lines = {"/etc/passwd": f"repro:x:{uid}:{gid}::{job.home}:/bin/sh", "/etc/group": f"repro:x:{gid}:"}
    files = {}
    for inside, line in lines.items():
        known = present.get(inside, "").splitlines()
        if line.split(":")[2:3] not in (entry.split(":")[2:3] for entry in known):
            files[inside] = job.folder / Path(inside).name
            files[inside].write_text("\n".join([*known, line, ""]))
    return files
