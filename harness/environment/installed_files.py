"""The files of a virtual environment: sharing them with others, and checking them."""

import csv
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

# Let a virtual environment use files that exist already: another's packages, or Python's own bytecode.

_LARGEST_SCRIPT = 1 << 20
_NEVER_IMPORTED = ("__pycache__", "site-packages", "test", "idlelib", "lib2to3", "tkinter", "turtledemo")


def link_venv(source: Path, copy: Path, own: Collection[str]) -> None:
    """Each package is one link, as a link for each file takes seconds. Those in `own` may be written to."""
    (packages,) = source.glob("lib/*/site-packages")
    whole = [path.name for path in packages.iterdir() if path.is_dir() and path.name not in own]
    shutil.copytree(
        source,
        copy,
        symlinks=True,
        copy_function=_link,
        ignore=lambda folder, _: whole if folder == str(packages) else [],
    )
    for name in whole:
        (copy / packages.relative_to(source) / name).symlink_to(packages / name)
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


def adopt_library_bytecode(bytecode: Path, library: Path) -> None:
    """Link to the standard library's own bytecode, which Python overlooks once it has a prefix for it."""
    for parent, folders, _ in os.walk(library):
        folders[:] = [name for name in folders if name not in _NEVER_IMPORTED]
        if compiled := list(Path(parent, "__pycache__").glob("*.cpython-3[0-9][0-9].pyc")):
            (ours := Path(f"{bytecode}{parent}")).mkdir(parents=True, exist_ok=True)
            for file in compiled:
                (ours / file.name).symlink_to(file)


def adopt_package_bytecode(
    bytecode: Path, packages: Path, other_bytecode: Path, other_packages: Path
) -> None:
    """Link to another environment's bytecode for the files that both have, as releases on one torch do."""
    theirs = f"{other_bytecode}{other_packages}"
    for parent, folders, files in os.walk(theirs):
        inner = parent.removeprefix(theirs)
        folders[:] = [name for name in folders if Path(f"{packages}{inner}", name).is_dir()]
        for name in files:
            source, ours = f"{inner}/{name.partition('.')[0]}.py", Path(f"{bytecode}{packages}{inner}")
            with suppress(OSError):  # Only one has the file, it is linked already, or the other is evicted.
                if name.endswith(".pyc") and Path(f"{packages}{source}").samefile(
                    f"{other_packages}{source}"
                ):
                    ours.mkdir(parents=True, exist_ok=True)
                    (ours / name).hardlink_to(Path(parent, name))


def adopt_own_bytecode(bytecode: Path, packages: Path, other_packages: Path, own: Iterable[str]) -> None:
    """Link to another environment's bytecode for the files that an edit has left as they were."""
    theirs = Path(f"{bytecode}{other_packages}")
    for compiled in (file.relative_to(theirs) for name in own for file in (theirs / name).rglob("*.pyc")):
        source = compiled.with_name(f"{compiled.name.partition('.')[0]}.py")
        with suppress(OSError):  # Only one has the file, or the other is evicted.
            if (packages / source).read_bytes() == (other_packages / source).read_bytes():
                # Bytecode holds the time of its source.
                found = (other_packages / source).stat()
                os.utime(packages / source, ns=(found.st_atime_ns, found.st_mtime_ns))
                (ours := Path(f"{bytecode}{packages}", compiled)).parent.mkdir(parents=True, exist_ok=True)
                ours.hardlink_to(theirs / compiled)


def _link(source: str, copy: str) -> None:
    try:
        os.link(source, copy)
    except OSError:  # The file system has no hard links, or the file has too many.
        shutil.copy2(source, copy)


# Hold installed files against the RECORD of their packages.


def unlike_their_records(site_packages: Path, *, skipped: Collection[str] = ()) -> list[str]:
    """The files that are missing or have another size. A wheel's own RECORD may be wrong, though rarely."""
    sizes = defaultdict(set)  # Two packages may bring the same file.
    for package, path, size in _rows(site_packages):
        if package not in skipped and not path.endswith(".pyc"):
            sizes[path].add("" if ".dist-info/" in path else size)  # Tools that repair a wheel edit these.
    return [path for path, allowed in sizes.items() if not _has_size(path, allowed)]


def owners(site_packages: Path, files: Collection[str]) -> set[str]:
    """The names of the packages that brought these files."""
    wanted = set(files)
    return {package for package, path, _ in _rows(site_packages) if path in wanted}


def _has_size(path: str, allowed: set[str]) -> bool:
    try:
        return str(os.lstat(path).st_size) in allowed or "" in allowed
    except OSError:
        return False


def _rows(site_packages: Path) -> Iterator[tuple[str, str, str]]:
    for folder in site_packages.glob("*.dist-info"):
        package, record = canonicalize_name(folder.name.partition("-")[0]), folder / "RECORD"
        yield package, str(record), ""
        try:
            rows = list(csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()))
        except (OSError, csv.Error):
            continue
        for name, _, size in (row for row in rows if len(row) == 3):
            yield package, os.path.normpath(f"{site_packages}/{name}"), size
