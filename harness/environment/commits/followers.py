"""Choose the release that goes with a commit, as a vLLM does with each commit of vllm-ascend."""

import re
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from harness.environment.commits.project import Project
from harness.environment.index.releases import Index
from harness.environment.recipes import Pairing
from harness.scenario.versions import Pin


@dataclass(frozen=True)
class Choice:
    pin: Pin
    why: str
    is_a_guess: bool = False

    def __str__(self) -> str:
        advice = " If that is wrong, pin it in the target." * self.is_a_guess
        return f"Chose {self.pin}, {self.why}.{advice}"


def stated_follower(pairing: Pairing, project: Project, index: Index) -> Choice | None:
    """None if the commit names no release: it may name a branch, or a commit."""
    for place in pairing.stated:
        found = re.search(place.pattern, project.read(place.file) or "", re.MULTILINE)
        with suppress(InvalidVersion):
            if found and "." in found[1]:
                return _on_the_index(Pin(pairing.follower, Version(found[1])), place.file, index)
    return None


def guessed_follower(pairing: Pairing, version: Version) -> Choice:
    why = f"which goes with {pairing.leader} {version.public}, as the commit names no release of it"
    return Choice(pairing.follower_of(version), why, is_a_guess=bool(pairing.stated))


def _on_the_index(pin: Pin, file: str, index: Index) -> Choice:
    """vLLM tags its release candidates, and publishes few of them."""
    assert pin.version
    if pin.version.is_prerelease and all(item.version != pin.version for item in index.releases(pin.name)):
        why = f"as the commit's {file} names {pin.version}, which the index lacks"
        return Choice(Pin(pin.name, Version(pin.version.base_version)), why, is_a_guess=True)
    return Choice(pin, f"which the commit names in {file}")
