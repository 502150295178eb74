"""Lay a patch over a commit, or over the files that a release installs. Nothing is built."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from harness.environment.commits.clones import Clone, GitError, commit_tree, git
from harness.environment.commits.wheels import NO_INPUT, updated_record
from harness.errors import SetupError, UsageError
from harness.files import decode_unicode, digest_value, owned_folder

_LARGEST = 50_000_000
_COMPILED = re.compile(r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|so)$")
_NO_PREFIX = re.compile(rb"^diff --git (\S+) \1\r?$", re.MULTILINE)
# As `git format-patch` begins each commit.
_NEXT_COMMIT = re.compile(rb"^From \w+ Mon Sep 17 00:00:00 2001\r?$", re.MULTILINE)
_ONLY_IN = re.compile(rb"^Only in \S+: (?!__pycache__)\S+", re.MULTILINE)
# Where a repository, or the machine that the patch was made on, keeps its packages.
_ABOVE_PACKAGES = r"(?:src/|lib/|python/|(?:.*/)?(?:site|dist)-packages/)?"


@dataclass(frozen=True)
class Diff:
    """A patch as its file has it."""

    name: str
    data: bytes

    @classmethod
    def read(cls, paths: Sequence[Path]) -> Self | None:
        """Several files are a series."""
        data = b"From 0 Mon Sep 17 00:00:00 2001\n".join(map(_read, paths))
        return cls(", ".join(path.name for path in paths), data) if paths else None

    def readings(self) -> Iterator[tuple[bytes, str]]:
        """The text and the option for `git apply`. An editor may have changed the line ends."""
        levels = ("-p0",) if _NO_PREFIX.search(self.data) else ("-p1", "-p0")
        for data in dict.fromkeys([self.data, self.data.replace(b"\r\n", b"\n")]):
            yield from ((data, level) for level in levels)

    @property
    def renames(self) -> list[tuple[str, str]]:
        """git lists each by its new name only."""
        return re.findall(r"^rename from (.+?)\r?\nrename to (.+?)\r?$", os.fsdecode(self.data), re.MULTILINE)

    def paths(self, scratch: Path, level: str) -> list[str]:
        data = self.data.replace(b"\r\n", b"\n")
        listed = _apply(scratch, data, level, "--numstat", "-z")
        return [entry.split("\t", 2)[-1] for entry in listed.split("\0") if entry]

    def refusal(self, base: str, why: object) -> UsageError:
        return UsageError(
            f"--patch: {self.name} does not apply to {base}. Make it again with `git diff` against that, "
            f"or name the version that it was made for.\n{why}"
        )


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"--patch: {path}: {error.strerror}. Name a file from `git diff`.") from None
    if len(data) > _LARGEST:
        raise UsageError(f"--patch: {path} is over {_LARGEST // 10**6} MB. Commit it, and name that.")
    with suppress(UnicodeError):
        data = decode_unicode(data).encode()
    if absent := _ONLY_IN.search(data):
        raise UsageError(f"--patch: {path} lacks a file: {os.fsdecode(absent[0])}. Make it with `diff -ruN`.")
    return data if data.endswith(b"\n") else data + b"\n"


def _apply(folder: Path, data: bytes, *options: str, index: Path | None = None) -> str:
    # Below a repository's top, git would pass over the files in silence.
    variables = {"GIT_INDEX_FILE": str(index)} if index else {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    # One by one: in a single call, a file that is changed and later renamed would stay.
    parts = [part for part in _NEXT_COMMIT.split(data) if re.search(rb"(?m)^(?:diff |\+\+\+ )", part)] or [
        data
    ]
    arguments = "apply", "--whitespace=nowarn", *options
    return "".join(git(folder, *arguments, data=part, variables=variables) for part in parts)


def patch_commit(diff: Diff, clone: Clone, commit: str, scratch: Path) -> str:
    """Give a new commit of our own clone."""
    failures = []
    with owned_folder(scratch, "patch-") as folder:
        ours = {"GIT_INDEX_FILE": str(index := folder / "index")}
        for data, level in diff.readings():
            git(clone.folder, "read-tree", commit, variables=ours)
            try:
                _apply(clone.folder, data, level, "--cached", index=index)
            except GitError as error:
                failures.append(error)
                continue
            return commit_tree(clone, git(clone.folder, "write-tree", variables=ours).strip(), commit)
    raise diff.refusal(f"the commit {commit[:12]}", failures[0])


@dataclass(frozen=True)
class Patch:
    """What a diff makes of a release. Files go by their path below site-packages, and None is no file."""

    package: str
    diff: Diff
    before: Mapping[str, bytes | None]
    after: Mapping[str, bytes | None]
    left_out: tuple[str, ...]
    """The files of the diff that the release does not install, but for docs and tests."""

    @property
    def digest(self) -> str:
        return digest_value([self.package, updated_record("", self.after), sorted(self.after)])

    def install(self, site_packages: Path) -> None:
        """Each file is replaced, not written to: it is a link to another environment's."""
        for path, data in self.after.items():
            file = site_packages / path
            if (file.read_bytes() if file.is_file() else None) != self.before[path]:
                raise SetupError(f"The build of {self.package} changes {path}. Patch a checkout instead.")
            file.unlink(missing_ok=True)
            if data is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        for record in site_packages.glob("*.dist-info/RECORD"):
            if canonicalize_name(record.parent.name.partition("-")[0]) == self.package:
                text = updated_record(record.read_text(encoding="utf-8"), self.after)
                record.unlink()
                record.write_text(text, encoding="utf-8")


def patch_release(diff: Diff, pin: str, tops: Mapping[str, Path], scratch: Path) -> Patch | None:
    """`tops` are what the release puts into site-packages. None if the diff touches none of them."""
    inside = re.compile(rf"({_ABOVE_PACKAGES})({'|'.join(map(re.escape, tops))})(?:/|$)")
    failures = []
    for data, level in diff.readings():
        with owned_folder(scratch, "patch-") as folder:
            try:
                paths = [*diff.paths(folder, level), *(old for old, _ in diff.renames)]
                if not (places := {found.groups() for found in map(inside.match, paths) if found}):
                    continue
                others = [path for path in paths if not inside.match(path) and not NO_INPUT.match(path)]
                for path in filter(_COMPILED.search, (*others, *filter(inside.match, paths))):
                    raise UsageError(
                        f"--patch: {diff.name} changes {path}, which has to be compiled. "
                        f"Lay it over a checkout, not over {pin}."
                    )
                copies = {top: _copy(tops[top], folder, above + top) for above, top in places}
                wanted = (f"--include={above}{top}{end}" for above, top in places for end in ("", "/*"))
                leaving = (f"--include={new}" for old, new in diff.renames if inside.match(old))
                _apply(folder, data, level, *wanted, *leaving)
            except GitError as error:
                failures.append(error)
                continue
            before, after = _differences(tops, copies)
            return Patch(pin.partition("==")[0], diff, before, after, tuple(others)) if after else None
    if failures:
        raise diff.refusal(pin, failures[0])
    return None


def _copy(source: Path, folder: Path, path: str) -> Path:
    if ".." in path.split("/") or path.startswith("/"):
        raise GitError(f"{path} lies outside the package.")
    (copy := folder / path).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
    return copy


def _differences(
    tops: Mapping[str, Path], copies: Mapping[str, Path]
) -> tuple[dict[str, bytes | None], dict[str, bytes | None]]:
    before: dict[str, bytes | None] = {}
    after: dict[str, bytes | None] = {}
    for top, copy in copies.items():
        old, new = _files(tops[top], top), _files(copy, top)
        for path in sorted({*old, *new}):
            if path in new and new[path].is_symlink():
                raise UsageError(f"--patch: it makes {path} a link, which no wheel can hold. Add a file.")
            if not (path in old and path in new and filecmp.cmp(old[path], new[path])):
                before[path] = old[path].read_bytes() if path in old else None
                after[path] = new[path].read_bytes() if path in new else None
    return before, after


def _files(root: Path, top: str) -> dict[str, Path]:
    found = (path for path in (root, *root.rglob("*")) if path.is_symlink() or path.is_file())
    return {os.path.normpath(f"{top}/{path.relative_to(root)}"): path for path in found}


def tops_of_wheel(tree: Path) -> dict[str, Path]:
    return {path.name: path for path in tree.iterdir() if path.suffix not in (".dist-info", ".data")}


def tops_of_sdist(tree: Path) -> dict[str, Path]:
    found = (file.parent for above in ("", "src/") for file in tree.glob(f"{above}*/__init__.py"))
    return {folder.name: folder for folder in found if not NO_INPUT.match(f"{folder.name}/")}
