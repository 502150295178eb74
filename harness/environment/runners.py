"""What a release needs of a runner with real devices, read from images/runners.toml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, Field

from harness import locations, tomlfile
from harness.scenario.fields import Pattern, Words
from harness.scenario.versions import RangeField, any_matches

_FILE_NAME = "runners.toml"
_RUNTIME = re.compile(r"nvidia-cuda-runtime(-cu\d+)?")
_TORCH_BUILD = re.compile(r"cu(\d+)(\d)")


def _checked_specifier(text: str) -> str:
    SpecifierSet(text)
    return text


def _checked_version(text: str) -> str:
    Version(text)
    return text


_VersionText = Annotated[str, AfterValidator(_checked_version)]


class Chip(tomlfile.Table):
    models: Pattern
    example: Words
    memory_mib: int
    whole_cards: Annotated[int, Field(ge=1)] = 1
    """How many chips a card has, if they work only together."""


class _Rule(tomlfile.Table):
    when: list[RangeField]
    unless: list[RangeField] = Field(default_factory=list)

    def matches(self, versions: Mapping[str, Version]) -> bool:
        return any_matches(self.when, versions) and not any_matches(self.unless, versions)


class Need(_Rule):
    why: Words
    unless_mentioned: list[Words] = Field(default_factory=list)
    """Words with which a scenario may turn off what has the need. Then it is only advice."""
    from_index: bool = False
    """Whether it holds only for the index's wheels, and not for an official image or a commit."""
    advice: bool = False
    capability: Annotated[str, AfterValidator(_checked_specifier)] | None = None
    not_on: list[str] = Field(default_factory=list)
    compilers: list[Literal["nvcc", "cc", "c++"]] = Field(default_factory=list)


class Cann(_Rule):
    version: _VersionText
    or_newer: bool = False

    def allows(self, found: Version) -> bool:
        """The releases of one series, such as 8.5.0 and 8.5.1, stand in for each other."""
        series, wanted = found.release[:2], Version(self.version).release[:2]
        return series >= wanted if self.or_newer else series == wanted

    def __str__(self) -> str:
        return f"CANN {self.version}" + " or newer" * self.or_newer


class RunnerRules(tomlfile.Table):
    format: Literal[1]
    chips: dict[str, Chip] = Field(default_factory=dict)
    drivers: dict[str, _VersionText] = Field(default_factory=dict)
    needs: list[Need] = Field(default_factory=list)
    cann: list[Cann] = Field(default_factory=list)

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no such file takes the shipped one."""
        file = (images if (images / _FILE_NAME).is_file() else locations.shipped_images()) / _FILE_NAME
        return tomlfile.parse(tomlfile.read_text(file), cls, file)

    def chip_of(self, model: str) -> str | None:
        return next((name for name, chip in self.chips.items() if re.search(chip.models, model)), None)

    def cann_for(self, versions: Mapping[str, Version]) -> Cann | None:
        return next((rule for rule in self.cann if rule.matches(versions)), None)

    def needs_of(self, versions: Mapping[str, Version]) -> list[Need]:
        return [need for need in self.needs if need.matches(versions)]


def cuda_of(versions: Mapping[str, Version]) -> Version | None:
    """The CUDA that these packages run on, such as 12.8. One may bring a second beside torch's."""
    if (torch := versions.get("torch")) and (build := _TORCH_BUILD.fullmatch(torch.local or "")):
        return Version(f"{build[1]}.{build[2]}")
    runtimes = [name for name in versions if _RUNTIME.fullmatch(name)]
    of_torch = [name for name in runtimes if name.replace("runtime", "cupti") in versions]
    oldest = min((versions[name] for name in of_torch or runtimes), default=None)
    return oldest and Version(f"{oldest.major}.{oldest.minor}")


def with_cuda(versions: Mapping[str, Version]) -> dict[str, Version]:
    """So that a range can name `cuda` as if it were a package."""
    cuda = cuda_of(versions)
    return {**versions, "cuda": cuda} if cuda else dict(versions)
