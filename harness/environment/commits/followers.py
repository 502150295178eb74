"""Choose the release that goes with a commit, as a vLLM does with each commit of vllm-ascend."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from harness.environment.commits.project import Project
from harness.environment.index.excerpts import Excerpts
from harness.environment.index.releases import Index
from harness.environment.recipes import Pairing
from harness.errors import ReproError
from harness.scenario.versions import Pin


@dataclass(frozen=True)
class Choice:
    pin: Pin
    why: str
    is_a_guess: bool = False

    def __str__(self) -> str:
        advice = " If that is wrong, pin it in the target." * self.is_a_guess
        return f"Chose {self.pin}, {self.why}.{advice}"


def _statement(pairing: Pairing, read: Callable[[str], str | None]) -> tuple[Version, str] | None:
    """The release that the commit names, and in which file. It may name a branch or a commit instead."""
    for place in pairing.stated:
        found = re.search(place.pattern, read(place.file) or "", re.MULTILINE)
        with suppress(InvalidVersion):
            if found and "." in found[1]:
                return Version(found[1]), place.file
    return None


def stated_follower(pairing: Pairing, project: Project, index: Index) -> Choice | None:
    found = _statement(pairing, project.read)
    return _on_the_index(Pin(pairing.follower, found[0]), found[1], index) if found else None


def released_follower(pairing: Pairing, leader: Version, excerpts: Excerpts) -> Pin:
    """A release that is newer than the table names its follower in its sdist, as a commit does."""
    if pairing.checked_to and not pairing.is_checked(leader):
        with suppress(ReproError):
            release = excerpts.index.release(pairing.leader, leader)
            files = excerpts.read(release, [place.file for place in pairing.stated], in_sdist=True)
            if found := _statement(pairing, files.get):
                return _on_the_index(Pin(pairing.follower, found[0]), found[1], excerpts.index).pin
    return pairing.follower_of(leader)


def version_of(project: Project, pairings: Iterable[Pairing]) -> Version | None:
    """Releases may be tagged on branches, so that main's last tag is months old.

    Where a release has its follower's number, a commit is at least on the way to that release.
    """
    if project.stated_version:
        return project.stated_version
    statements = (_statement(pairing, project.read) for pairing in pairings if pairing.same_number)
    coming = (Version(".".join(map(str, found[0].release[:3])) + ".dev0") for found in statements if found)
    return max(filter(None, [project.version, *coming]), default=None)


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
