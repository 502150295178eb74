"""A lock: every package of an environment, with hashes and without URLs.

It is a requirements file that pip and uv can read. What they need not know stands in its comments.
"""

import datetime
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.digests import digest_value
from harness.environment.withheld import Withheld

if TYPE_CHECKING:
    from harness.environment.commits.build import CommitBuild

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
