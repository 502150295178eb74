"""A lock: every package of an environment, with hashes and without URLs."""

import datetime
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field, field_validator

from harness import tomlfile
from harness.files import digest_value

if TYPE_CHECKING:
    from harness.environment.commits.project import CommitBuild
    from harness.environment.patches import Patch

# What an emulated cell's environment does not install, because only a real device can use it.


class WithholdRule(tomlfile.Table):
    packages: list[str] = Field(default_factory=list)
    """Names, in which * stands for any text."""
    keep: list[str] = Field(default_factory=list)
    """Exceptions to `packages`."""
    modules: list[str] = Field(default_factory=list)
    """What `packages` are imported as."""
    files: dict[str, list[str]] = Field(default_factory=dict)
    """By package, glob patterns of its files below site-packages."""

    @field_validator("files")
    @classmethod
    def _check_files(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        for pattern in (pattern for patterns in files.values() for pattern in patterns):
            path = PurePosixPath(pattern)
            if path.is_absolute() or ".." in path.parts or len(path.parts) < 2 or "*" in path.parts[0]:
                raise ValueError(f'{pattern!r} must start with a folder of the package, as in "name/data/*"')
        return files

    def takes(self, name: str) -> bool:
        return _matches(name, self.packages) and not _matches(name, self.keep)


@dataclass(frozen=True)
class Withheld:
    packages: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def among(cls, names: Collection[str], rules: Iterable[WithholdRule]) -> Self:
        packages, modules = set[str](), set[str]()
        files: dict[str, tuple[str, ...]] = {}
        for rule in rules:
            if taken := set(filter(rule.takes, names)):
                packages |= taken
                modules |= {*rule.modules, *(name.replace("-", "_") for name in taken)}
            for name in sorted(set(rule.files).intersection(names)):
                files[name] = (*files.get(name, ()), *rule.files[name])
        return cls(tuple(sorted(packages)), tuple(sorted(modules)), files)

    @property
    def patterns(self) -> list[str]:
        return [pattern for patterns in self.files.values() for pattern in patterns]

    def describe(self) -> list[str]:
        return [*self.packages, *(f"{name}: {', '.join(paths)}" for name, paths in self.files.items())]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


# It is a requirements file that pip and uv can read. What they need not know stands in its comments.

FORMAT = 1
_HEADER = re.compile(r"# ([a-z-]+): ?(.*)")
_PACKAGE = re.compile(
    r"([\w.-]+)==(\S+)((?: --hash=\w+:[0-9a-f]+)*)  # (\d+) bytes(?:, built from sdist with (.*))?"
)


@dataclass(frozen=True)
class LockedCommit:
    hash: str
    manner: str
    """A digest of how it is built."""


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version
    hashes: tuple[str, ...]
    size: int
    """Of the download, or 0 where the index does not say."""
    build_env: Mapping[str, str] | None = None
    """Set if the package is built from its sdist, with these variables."""
    commit: LockedCommit | None = None
    """Set if the package is built from a commit, and so is on no index."""
    lacks_wheel: bool = field(default=False, compare=False, repr=False)
    """Known only as it is resolved."""

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def requirement(self) -> str:
        return self.pin + "".join(f" --hash={item}" for item in self.hashes)

    def line(self) -> str:
        if self.commit:  # A comment, so that pip does not look for a release.
            return f"# commit: {self.pin} {self.commit.hash} {self.commit.manner}"
        built = (
            ""
            if self.build_env is None
            else f", built from sdist with {json.dumps(self.build_env, sort_keys=True)}"
        )
        return f"{self.requirement}  # {self.size} bytes{built}"


@dataclass(frozen=True)
class Lock:
    target: str
    python: str
    architecture: str
    as_of: datetime.date | None
    packages: tuple[LockedPackage, ...]
    provisional_on: datetime.date | None = None
    """Set if the lock was resolved before its day was over, when more could still be uploaded."""
    build: "CommitBuild | None" = field(default=None, compare=False, repr=False)
    """How to get the wheel of its commit, if it has one. This is never written: a lock holds no URLs."""
    withheld: Withheld = field(default_factory=Withheld, compare=False, repr=False)
    """What one cell does not install. This is never written: other cells install all of the same lock."""
    patch: "Patch | None" = field(default=None, compare=False, repr=False)
    """What one cell lays over a release. This is never written either."""
    vouched: Mapping[str, Version] | None = field(default=None, compare=False, repr=False)
    """For one confined cell, what its engines bring by themselves. Nothing else may be built."""

    def difference_from(
        self, python: str | None, requirements: Iterable[str] = (), architecture: str | None = None
    ) -> str | None:
        """The first of a cell's needs that this environment does not meet."""
        if python and not f"{self.python}.".startswith(f"{python}."):
            return f"has Python {self.python}, and the cell needs {python}"
        if architecture not in (None, self.architecture):
            return f"is for {self.architecture}, and the cell needs {architecture}"
        for needed in map(Requirement, requirements):
            found = self.versions.get(canonicalize_name(needed.name))
            if found is None or not needed.specifier.contains(found, prereleases=True):
                present = f"{needed.name} {found}" if found else f"no {needed.name}"
                return f"has {present}, and the cell needs {needed}"
        return None

    @property
    def installed(self) -> tuple[LockedPackage, ...]:
        return tuple(package for package in self.packages if package.name not in self.withheld.packages)

    @property
    def strangers(self) -> list[LockedPackage]:
        """What only a confined scenario asks for. None of it may run on the host."""
        vouched = self.versions if self.vouched is None else self.vouched
        return [package for package in self.installed if package.name not in vouched]

    @property
    def without_commit(self) -> Self:
        """What commits with the same requirements share."""
        packages = tuple(package for package in self.packages if package.commit is None)
        return replace(self, target=f"the requirements of {self.target}", packages=packages, build=None)

    @cached_property
    def versions(self) -> dict[str, Version]:
        return {package.name: package.version for package in self.packages}

    @property
    def sizes(self) -> dict[str, int]:
        return {package.pin: package.size for package in self.installed}

    @cached_property
    def digest(self) -> str:
        """The same for any two locks that hold the same packages."""
        contents = [(package.requirement, package.build_env) for package in self.packages]
        commits = [package.line() for package in self.packages if package.commit]
        return digest_value([self.python, self.architecture, contents, *commits])

    @property
    def installed_digest(self) -> str:
        withheld = self.withheld.describe()
        return digest_value([self.digest, withheld]) if withheld else self.digest

    def text(self) -> str:
        header = {
            "format": FORMAT,
            "target": self.target,
            "python": self.python,
            "architecture": self.architecture,
            "as-of": self.as_of,
            "provisional-on": self.provisional_on,
            "packages": len(self.packages),
        }
        lines = [f"# {key}: {value}".rstrip() for key, value in header.items() if value is not None]
        return "\n".join(
            ["# Written by Repro Matrix.", *lines, *(package.line() for package in self.packages), ""]
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a lock, or raise ValueError."""
        lines = [line for line in text.splitlines() if line]
        header = {match[1]: match[2] for match in map(_HEADER.fullmatch, lines) if match}
        if header.get("format") != str(FORMAT):
            raise ValueError(f"it has format {header.get('format')}, and this release reads format {FORMAT}")
        packages = tuple(_parse_package(line) for line in lines if not line.startswith("#"))
        if "commit" in header:
            packages = tuple(sorted((*packages, _parse_commit(header["commit"])), key=lambda item: item.name))
        if not {"target", "python", "architecture"} <= set(header) or header.get("packages") != str(
            len(packages)
        ):
            raise ValueError("lines are missing from it")
        as_of, provisional_on = (
            datetime.date.fromisoformat(header[key]) if key in header else None
            for key in ("as-of", "provisional-on")
        )
        return cls(
            header["target"], header["python"], header["architecture"], as_of, packages, provisional_on
        )


def _parse_commit(text: str) -> LockedPackage:
    match = re.fullmatch(r"([\w.-]+)==(\S+) (\w+) (\w+)", text)
    if not match:
        raise ValueError("the line of its commit is damaged")
    return LockedPackage(match[1], Version(match[2]), (), 0, commit=LockedCommit(match[3], match[4]))


def _parse_package(line: str) -> LockedPackage:
    match = _PACKAGE.fullmatch(line)
    if not match:
        raise ValueError(f"the line {line[:60]!r} is damaged")
    name, version, hashes, size, build_env = match.groups()
    return LockedPackage(
        name,
        Version(version),
        tuple(hashes.split(" --hash=")[1:]),
        int(size),
        json.loads(build_env) if build_env else None,
    )


@dataclass(frozen=True)
class Move:
    """None is a package that is not installed."""

    name: str
    old: Version | None
    new: Version | None

    def __str__(self) -> str:
        if self.old and self.new:
            return f"{self.name} {self.old} to {self.new}"
        return f"{self.name} {self.new} added" if self.new else f"{self.name} {self.old} removed"


def moves_between(older: Lock, newer: Lock) -> list[Move]:
    names = sorted({*older.versions, *newer.versions})
    moves = (Move(name, older.versions.get(name), newer.versions.get(name)) for name in names)
    return [move for move in moves if move.old != move.new]
