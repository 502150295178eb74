"""Make a second virtual environment out of the files of a first, in a second or two and next to no space."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LARGEST_SCRIPT = 1 << 20


def link_venv(source: Path, copy: Path) -> None:
    shutil.copytree(source, copy, symlinks=True, copy_function=_link)
    old, new = os.fsencode(source), os.fsencode(copy)
    for script in (copy / "bin").iterdir():  # Each names its Python by the full path.
        if script.is_symlink() or not script.is_file() or script.stat().st_size > _LARGEST_SCRIPT:
            continue
        if old in (data := script.read_bytes()) and b"\0" not in data:
            mode = script.stat().st_mode
            script.unlink()
            script.write_bytes(data.replace(old, new))
            script.chmod(mode)


def unlink_members(site_packages: Path, members: Iterable[str]) -> None:
    """Where a wheel has a file of another package's, installing it must not write through the link."""
    for member in members:
        if ".." not in member.split("/") and (path := site_packages / member.lstrip("/")).is_file():
            path.unlink()


def share_bytecode(bytecode: Path, source: Path, copy: Path, own: set[str]) -> None:
    """Let the packages in `copy`, but for its `own`, use the bytecode of the same files in `source`."""
    theirs, ours = Path(f"{bytecode}{source}"), Path(f"{bytecode}{copy}")
    ours.mkdir(parents=True, exist_ok=True)
    for name in (path.name for path in source.iterdir() if path.is_dir() and path.name not in own):
        if not name.endswith(".dist-info") and not os.path.lexists(ours / name):
            (theirs / name).mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # Another cell was quicker.
                (ours / name).symlink_to(theirs / name)


def _link(source: str, copy: str) -> None:
    try:
        os.link(source, copy)
    except OSError:  # The file system has no hard links, or the file has too many.
        shutil.copy2(source, copy)
