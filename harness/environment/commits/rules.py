"""How an engine's commits are built, read from images/commits.toml. docs/bisect.md is the manual."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from harness import locations, tomlfile
from harness.environment.recipes import Device
from harness.scenario.fields import RequirementText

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
    wheels: str | None = None
    """An index, or the URL of one wheel, with {commit} in it."""
    copies_python: bool = False
    """Whether the build is known to copy every Python file of its packages, and to read none of them."""


class _File(tomlfile.Table):
    format: Literal[1]
    builds: list[BuildRule]


@dataclass(frozen=True)
class BuildRules:
    all: tuple[BuildRule, ...] = ()

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no such file takes the shipped one."""
        file = (images if (images / _FILE_NAME).is_file() else locations.shipped_images()) / _FILE_NAME
        return cls(tuple(tomlfile.parse(tomlfile.read_text(file), _File, file).builds))

    def find(self, package: str, device: Device) -> BuildRule:
        fitting = (
            rule for rule in self.all if rule.package == package and device in (rule.devices or [device])
        )
        return next(fitting, BuildRule(package=package))

    def subdirectories(self, package: str) -> list[str]:
        """Where the package may be in its repository. With no name, where any may be."""
        known = (rule.subdirectory for rule in self.all if package in ("", rule.package))
        return list(dict.fromkeys([*filter(None, known), ""][:: 1 if package else -1]))
