"""Make one commit's wheel from another's, where only files differ that the build merely copies.

Compiling an engine takes up to an hour, and most commits change Python alone. A stale file would put a bug
down to the wrong commit, so whatever is in doubt is built.
"""

import base64
import csv
import hashlib
import io
import os
import posixpath
import re
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from harness.digests import digest_value
from harness.environment.commits.build import CommitBuild
from harness.environment.commits.inputs import read_by_the_build
from harness.environment.commits.project import Project

_COPIED = (".py", ".pyi", ".json")
_COMPILED = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dylib)$")
_NO_INPUT = re.compile(
    r"(?:\.\./)*(?:docs?|tests?|examples|benchmarks?|\.github|\.buildkite)/|.*\.(?:md|rst)$"
)


def compiled_key(build: CommitBuild) -> str:
    """The same for commits that differ only in files which are copied, or play no part."""
    files, copied = build.project.files, _copied_files(build)
    inputs = {path: what for path, what in files.items() if path not in copied and not _NO_INPUT.match(path)}
    # Whether a new folder is shipped is the build's to say, and it often goes by `__init__.py`.
    packages = sorted(path for path in copied if path.endswith("/__init__.py"))
    folders = () if build.rule.copies_python else sorted({posixpath.dirname(path) for path in copied})
    return digest_value([build.manner, str(build.project.version), inputs, folders, packages])


def overlay(wheel: Path, built_from: Project, build: CommitBuild, folder: Path) -> bool:
    """Write the wheel of `build` into `folder`, and say whether that could be done."""
    with zipfile.ZipFile(wheel) as source:
        changes = _changes(source, built_from, build)
        if changes is None:
            return False
        _rewrite(source, changes, folder / wheel.name)
    return True


def _copied_files(build: CommitBuild) -> set[str]:
    files = build.project.files
    packages = tuple(
        path.removesuffix("__init__.py") for path in files if re.fullmatch(r"(?:src/)?\w+/__init__\.py", path)
    )
    copied = {
        path
        for path, what in files.items()
        if path.startswith(packages)
        and path.endswith(_COPIED)
        and what.startswith("100")
        and not _NO_INPUT.match(path)
    }
    if build.rule.copies_python:
        return copied
    return copied - read_by_the_build(build.project, (path for path in files if not _NO_INPUT.match(path)))


def _changes(wheel: zipfile.ZipFile, old: Project, build: CommitBuild) -> dict[str, bytes | None] | None:
    """Each member to write or, with None, to leave out."""
    new, members, is_known = build.project, set(wheel.namelist()), build.rule.copies_python
    compiled = {_stem(member) for member in members if _COMPILED.search(member)}
    if not compiled and not is_known:
        return None  # Such a build is quick, and certain.
    shipped = {(posixpath.dirname(member), Path(member).suffix) for member in members}
    changes: dict[str, bytes | None] = {}
    for path in (path for path in {*old.files, *new.files} if old.files.get(path) != new.files.get(path)):
        member = path.removeprefix("src/")
        has_kin = (posixpath.dirname(member), Path(member).suffix) in shipped
        if _NO_INPUT.match(path) and member not in members and not (has_kin and path not in old.files):
            continue
        before, after = (
            None if text is None else os.fsencode(text) for text in (old.read(path), new.read(path))
        )
        if before is None:
            is_copied = member not in members and has_kin
        else:
            is_copied = member in members and wheel.read(member) == before
        if not is_copied or _stem(member) in compiled:
            return None
        changes[member] = after
    return changes


def _stem(member: str) -> str:
    folder, name = posixpath.split(member)
    return posixpath.join(folder, name.partition(".")[0])


def _rewrite(source: zipfile.ZipFile, changes: Mapping[str, bytes | None], path: Path) -> None:
    record = next(name for name in source.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
    rows = [
        row for row in csv.reader(source.read(record).decode().splitlines()) if row and row[0] not in changes
    ]
    with zipfile.ZipFile(path, "w") as target:  # Not compressed: that would take longer than all the rest.
        for member in source.infolist():
            if member.filename not in changes and member.filename != record:
                copy = zipfile.ZipInfo(member.filename, member.date_time)
                copy.external_attr, copy.file_size = member.external_attr, member.file_size
                with source.open(member) as reader, target.open(copy, "w") as writer:
                    shutil.copyfileobj(reader, writer)
        for name, data in changes.items():
            if data is not None:
                target.writestr(name, data)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
                rows.append([name, f"sha256={digest}", str(len(data))])
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        target.writestr(record, text.getvalue())
