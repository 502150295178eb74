"""Expand a range in `--at` into the releases on the index."""

import itertools
import re

from harness.errors import UsageError
from harness.index import Index
from harness.versions import Range, Target
from harness.versions.words import split_requirements

_RANGE = re.compile(r"([\w.-]+(?:\[[\w.,-]*\])?)(?:[<>!~].*|==.*[*,].*)")


def expand_target(text: str, index: Index) -> list[Target]:
    """Give the targets that `text` stands for, oldest first: every combination, if it has several ranges."""
    try:
        words = split_requirements(text)
        if not words:
            raise ValueError("the target is empty. Write it as name==version.")
        return [Target.of_words(pins) for pins in itertools.product(*(_pins(word, index) for word in words))]
    except (ValueError, UsageError) as error:
        raise UsageError(f"--at: {error}") from None


def _pins(word: str, index: Index) -> list[str]:
    if not (match := _RANGE.fullmatch(word)):
        return [word]
    wanted = Range.parse(word)
    (name,) = wanted.names
    releases = [release for release in index.releases(name) if not release.yanked]
    if pins := [
        f"{match[1]}=={release.version}" for release in releases if wanted.matches({name: release.version})
    ]:
        return pins
    known = (
        f"Its releases go from {releases[0].version} to {releases[-1].version}."
        if releases
        else "All are yanked."
    )
    raise UsageError(f"No release of {name} matches {word}. {known}")
