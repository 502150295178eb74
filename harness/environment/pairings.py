"""Which release of one package goes with each release of another, read from images/pairings.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from packaging.version import Version
from pydantic import Field, field_validator

from harness import locations, tomlfile
from harness.errors import SetupError
from harness.versions import Pin

_FILE_NAME = "pairings.toml"


class Pairing(tomlfile.Table):
    leader: str
    follower: str
    same_number: bool = False
    """Whether a release that is not listed goes with its own number, less any rc or post part."""
    releases: dict[str, str] = Field(default_factory=dict)

    @field_validator("releases")
    @classmethod
    def _check_versions(cls, releases: dict[str, str]) -> dict[str, str]:
        return {str(Version(leader)): str(Version(follower)) for leader, follower in releases.items()}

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


class _File(tomlfile.Table):
    format: Literal[1]
    pairings: list[Pairing]


@dataclass(frozen=True)
class Pairings:
    all: tuple[Pairing, ...] = ()

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no table takes the shipped one."""
        file = (images if (images / _FILE_NAME).is_file() else locations.shipped_images()) / _FILE_NAME
        return cls(tuple(tomlfile.parse(tomlfile.read_text(file), _File, file).pairings))

    def led_by(self, name: str) -> list[Pairing]:
        return [pairing for pairing in self.all if pairing.leader == name]

    def followers(self, name: str) -> list[str]:
        return [pairing.follower for pairing in self.led_by(name)]
