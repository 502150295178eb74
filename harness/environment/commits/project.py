"""What the files of a commit say about its package, with nothing built."""

import datetime
import posixpath
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import Field

from harness import locations, tomlfile
from harness.environment.commits.clones import Clone
from harness.environment.recipes import Device
from harness.errors import SetupError
from harness.files import digest_value
from harness.scenario.fields import RequirementText

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAME_IN_SETUP = {
    "setup.cfg": re.compile(r"^\[metadata\][^[]*?^name\s*=\s*([\w.-]+)", re.MULTILINE),
    "setup.py": re.compile(r"""\bsetup\(\s*(?:#.*\s*)*name\s*=\s*["']([\w.-]+)["']"""),
}
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")


@dataclass(frozen=True)
class Project:
    clone: Clone
    commit: str
    subdirectory: str = ""

    @cached_property
    def files(self) -> dict[str, str]:
        """Those of the whole repository, by their path from the project's folder."""
        files = self.clone.files(self.commit)
        if not self.subdirectory:
            return files
        return {posixpath.relpath(f"/{path}", f"/{self.subdirectory}"): what for path, what in files.items()}

    def read(self, path: str) -> str | None:
        return self.clone.read(self.commit, posixpath.normpath(posixpath.join(self.subdirectory, path)))

    @property
    def exists(self) -> bool:
        return any(name in self.files for name in BUILD_FILES)

    @property
    def name(self) -> str | None:
        written = (pattern.search(self.read(file) or "") for file, pattern in _NAME_IN_SETUP.items())
        name = self._table.get("name") or next((match[1] for match in written if match), None)
        return canonicalize_name(name) if isinstance(name, str) else None

    @property
    def version(self) -> Version | None:
        """The one that it states, or else that of the last release before it."""
        return self.stated_version or self.clone.last_release(self.commit)

    @property
    def stated_version(self) -> Version | None:
        with suppress(InvalidVersion):
            return Version(str(self._table.get("version")))
        return None

    @property
    def build_requirements(self) -> list[str]:
        listed = self._table_of("build-system").get("requires")
        return [str(text) for text in listed] if isinstance(listed, list) else []

    def requirements(self, candidates: list[str]) -> list[str]:
        for path in candidates:
            if path in self.files:
                return self._requirements_in(path, ())
        raise SetupError(
            f"The commit {self.commit[:12]} has no {' or '.join(candidates)}. Correct its rule in images/."
        )

    def _requirements_in(self, path: str, within: tuple[str, ...]) -> list[str]:
        text = None if path in within else self.read(path)
        if text is None:
            raise SetupError(f"{within[-1]} includes {path}, which is missing or includes it in turn.")
        found = []
        for raw_line in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"(?:^|\s)#.*", "", raw_line).strip()
            if match := _INCLUDE.fullmatch(line):
                included = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[1]))
                found += self._requirements_in(included, (*within, path))
            elif line and not line.startswith("-"):  # Another index is the user's to choose.
                found.append(line)
        return found

    @cached_property
    def _table(self) -> dict[str, Any]:
        return self._table_of("project")

    def _table_of(self, name: str) -> dict[str, Any]:
        try:
            return dict(tomllib.loads(self.read("pyproject.toml") or "").get(name, {}))
        except (ValueError, TypeError):  # The build will say what is wrong with it.
            return {}


# How an engine's commits are built, read from images/commits.toml. docs/bisect.md is the manual.

_FILE_NAME = "commits.toml"


class BuildRule(tomlfile.Table):
    package: str
    why: str = ""
    devices: list[Device] | None = None
    subdirectory: str = ""
    env: dict[str, str] = Field(default_factory=dict)
    requirements: list[str] = Field(default_factory=list)
    """Files that may list its dependencies, in place of the wheel's list. The first that exists is used."""
    tools: list[RequirementText] | None = None
    """What the build gets, in place of what the project asks for."""
    extensions: bool = True
    """False keeps setuptools from compiling, where the project has no switch for that. It needs `tools`."""
    wheels: str | None = None
    """An index, or the URL of one wheel, with {commit} in it."""
    older_wheels: list[str] = Field(default_factory=list)
    """More of the same, tried in order for a commit that `wheels` lacks."""
    copies_python: bool = False
    """Whether the build is known to copy every Python file of its packages, and to read only `reads`."""
    reads: list[str] = Field(default_factory=list)


class _File(tomlfile.Table):
    format: Literal[1]
    builds: list[BuildRule] = Field(default_factory=list)
    repositories: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class BuildRules:
    all: tuple[BuildRule, ...] = ()
    repositories: Mapping[str, str] = field(default_factory=dict)
    """By package, where its commits are."""

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no such file takes the shipped one."""
        file = (images if (images / _FILE_NAME).is_file() else locations.shipped_images()) / _FILE_NAME
        parsed = tomlfile.parse(tomlfile.read_text(file), _File, file)
        return cls(tuple(parsed.builds), parsed.repositories)

    def find(self, package: str, device: Device) -> BuildRule:
        fitting = (
            rule for rule in self.all if rule.package == package and device in (rule.devices or [device])
        )
        return next(fitting, BuildRule(package=package))

    def subdirectories(self, package: str) -> list[str]:
        """Where the package may be in its repository. With no name, where any may be."""
        known = (rule.subdirectory for rule in self.all if package in ("", rule.package))
        return list(dict.fromkeys([*filter(None, known), ""][:: 1 if package else -1]))


# Everything that decides the wheel of a commit.


@dataclass(frozen=True)
class CommitBuild:
    project: Project
    rule: BuildRule
    python: str
    architecture: str
    as_of: datetime.date
    """The day of the build's own tools. It is no part of the key: a wheel is not built anew each day."""
    published: str | None
    """The commit that may have a prebuilt wheel: itself, or the one below its uncommitted changes."""
    emulated: bool = False
    """Whether it is for an emulated cell, so that its tools come without what only a device can use."""

    @property
    def name(self) -> str:
        return self.rule.package

    @property
    def manner(self) -> str:
        rule = self.rule
        how = [rule.env, rule.tools, rule.wheels, rule.requirements, self.project.subdirectory]
        how += ["no extensions"] * (not rule.extensions)
        return digest_value([self.name, *how, self.python, self.architecture])

    def __str__(self) -> str:
        return f"{self.name} at {self.project.commit[:12]}"
