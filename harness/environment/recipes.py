"""What an engine needs by version range, read from images/engines/. docs/environments.md is the manual."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from packaging.version import Version
from pydantic import Field, StringConstraints, field_validator

from harness import locations, tomlfile
from harness.environment.lock import Withheld, WithholdRule
from harness.errors import SetupError
from harness.scenario.fields import Condition, PythonVersion, RequirementText, Words
from harness.scenario.launch import Launch
from harness.scenario.versions import Pin, RangeField, any_matches

Device = Literal["cpu", "cuda", "ascend", "emulated"]
T = TypeVar("T")


class SdistBuild(tomlfile.Table):
    requirements: list[str]
    """Files in the sdist that may list its dependencies. The first that exists is used."""
    env: dict[str, str] = Field(default_factory=dict)


class Recipe(tomlfile.Table):
    why: Words
    when: list[RangeField]
    unless: list[RangeField] = Field(default_factory=list)
    devices: list[Device] | None = None
    tiny_models: bool = False
    """Whether its flags are only for a variant whose models are all tiny."""
    python: PythonVersion | None = None
    needs: list[str] = Field(default_factory=list)
    extras: dict[str, list[str]] = Field(default_factory=dict)
    add: list[RequirementText] = Field(default_factory=list)
    override: list[RequirementText] = Field(default_factory=list)
    leave_out: list[str] = Field(default_factory=list)
    from_sdist: dict[str, SdistBuild] = Field(default_factory=dict)
    withhold: WithholdRule | None = None
    env: dict[str, str] = Field(default_factory=dict)
    memory_gb: float = 0
    keeps: list[str] = Field(default_factory=list)
    """Glob patterns of small text files, below the home folder, for a cell's warm start."""
    kernels: dict[str, Annotated[str, StringConstraints(pattern=r"^\w+$")]] = Field(default_factory=dict)
    """The variables that tell compilers where to keep their kernels, each with the name of a folder."""
    serve: dict[str, Words] = Field(default_factory=dict)
    """By engine, the command that starts its server, up to where the model goes."""
    flags: dict[str, dict[str, bool | int | float | str]] = Field(default_factory=dict)
    """By engine, the flags that the device needs. True is a flag with no value, and false takes one back."""
    aliases: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By engine, the flag that each other spelling stands for."""
    yields: dict[str, dict[str, list[str]]] = Field(default_factory=dict)
    """By engine and flag of ours, a scenario's flags beside which ours is left out."""
    at_least: dict[str, dict[str, Condition]] = Field(default_factory=dict)
    """By engine and flag of ours, the least value that agrees with a scenario's flags."""


class _RecipesFile(tomlfile.Table):
    format: Literal[1]
    recipes: list[Recipe]


@dataclass(frozen=True)
class Recipes:
    all: tuple[Recipe, ...] = ()

    @classmethod
    def load(cls, images: Path) -> Self:
        files = sorted((images / "engines").glob("*.toml"))
        parsed = (tomlfile.parse(tomlfile.read_text(file), _RecipesFile, file) for file in files)
        return cls(tuple(recipe for file in parsed for recipe in file.recipes))

    @property
    def packages(self) -> set[str]:
        """Those that the recipes are about: the engines, and a few of their dependencies."""
        ranges = (name for recipe in self.all for item in recipe.when for name in item.names)
        return {*ranges, *(name for recipe in self.all for name in (*recipe.needs, *recipe.from_sdist))}

    def matching(self, versions: Mapping[str, Version], device: Device) -> list[Recipe]:
        return [
            recipe
            for recipe in self.all
            if (recipe.devices is None or device in recipe.devices)
            and any_matches(recipe.when, versions)
            and not any_matches(recipe.unless, versions)
        ]

    def withheld(self, versions: Mapping[str, Version], wanted: Collection[str] = ()) -> Withheld:
        """What an emulated cell does not install of these packages. Those that are `wanted` stay whole."""
        rules = (recipe.withhold for recipe in self.matching(versions, "emulated") if recipe.withhold)
        return Withheld.among(set(versions).difference(wanted), rules)

    def memory_gb(self, versions: Mapping[str, Version], device: Device) -> float:
        """The host memory to reserve for each of a cell's devices."""
        return max((recipe.memory_gb for recipe in self.matching(versions, device)), default=0)

    def launches(
        self, versions: Mapping[str, Version], device: Device, *, tiny_models: bool = False
    ) -> dict[str, Launch]:
        """How each installed engine is started. A later recipe wins."""
        recipes = [item for item in self.matching(versions, device) if tiny_models or not item.tiny_models]
        commands = {engine: command for recipe in recipes for engine, command in recipe.serve.items()}
        launches = {}
        for engine, command in commands.items():
            flags = _merged(recipe.flags.get(engine) for recipe in recipes)
            at_least = _merged(recipe.at_least.get(engine) for recipe in recipes)
            words = (
                word
                for name, value in flags.items()
                if value is not False
                for word in ([name] if value is True else [name, str(value)])
            )
            launches[engine] = Launch(
                command,
                shlex.join(words),
                aliases=_merged(recipe.aliases.get(engine) for recipe in recipes),
                yields=_merged(recipe.yields.get(engine) for recipe in recipes),
                at_least={name: expression.source for name, expression in at_least.items()},
            )
        return launches

    def variables(self, versions: Mapping[str, Version], device: Device) -> dict[str, str]:
        return {
            name: value for recipe in self.matching(versions, device) for name, value in recipe.env.items()
        }

    def kernel_folders(self, versions: Mapping[str, Version], device: Device) -> dict[str, str]:
        return _merged(recipe.kernels for recipe in self.matching(versions, device))


def _merged(tables: Iterable[Mapping[str, T] | None]) -> dict[str, T]:
    return {name: value for table in tables for name, value in (table or {}).items()}


# Which release of one package goes with each release of another, read from images/pairings.toml.

_FILE_NAME = "pairings.toml"


class Statement(tomlfile.Table):
    file: str
    pattern: str = r"\A\s*(\S+)"
    """Its first group is the version."""


class Pairing(tomlfile.Table):
    leader: str
    follower: str
    same_number: bool = False
    """Whether a release that is not listed goes with its own number, less any rc or post part."""
    releases: dict[str, str] = Field(default_factory=dict)
    stated: list[Statement] = Field(default_factory=list)
    """Where a commit of the leader may name its follower's release."""
    checked_to: str | None = None
    """The leader's newest release that the table was checked against. A later one's sdist is read."""

    @field_validator("releases")
    @classmethod
    def _check_versions(cls, releases: dict[str, str]) -> dict[str, str]:
        return {str(Version(leader)): str(Version(follower)) for leader, follower in releases.items()}

    @field_validator("checked_to")
    @classmethod
    def _check_version(cls, version: str) -> str:
        return str(Version(version))

    def is_checked(self, leader: Version) -> bool:
        return leader.public in self.releases or bool(self.checked_to and leader <= Version(self.checked_to))

    def version_for(self, leader: Version) -> Version | None:
        listed = self.releases.get(leader.public, leader.base_version if self.same_number else None)
        return Version(listed) if listed else None

    def follower_of(self, leader: Version) -> Pin:
        if version := self.version_for(leader):
            return Pin(self.follower, version)
        raise SetupError(
            f"No {self.follower} is paired with {self.leader} {leader}. "
            f"Add it to {_FILE_NAME}, or hold {self.follower} still with --at."
        )


class _PairingsFile(tomlfile.Table):
    format: Literal[1]
    pairings: list[Pairing]


@dataclass(frozen=True)
class Pairings:
    all: tuple[Pairing, ...] = ()

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no table takes the shipped one."""
        file = (images if (images / _FILE_NAME).is_file() else locations.shipped_images()) / _FILE_NAME
        return cls(tuple(tomlfile.parse(tomlfile.read_text(file), _PairingsFile, file).pairings))

    def led_by(self, name: str) -> list[Pairing]:
        return [pairing for pairing in self.all if pairing.leader == name]

    def followers(self, name: str) -> list[str]:
        return [pairing.follower for pairing in self.led_by(name)]
