"""A column of the matrix: a target, and which day's dependencies it had."""

import bisect
import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from packaging.version import InvalidVersion, Version

from harness.results.searches import Search
from harness.scenario.versions import Target

Day = datetime.date | Literal["own", "nightly"]
"""A day that was chosen; the release's own; or that of each run, as `latest` takes it."""

_PART = re.compile(r"(?:^|\s)([A-Za-z0-9][\w.-]*)(\[[\w.,-]*\])?(==|@)")
_REPOSITORY = re.compile(r"^git\+.*@(?=[^@]+$)")
_PARENT_FOLDERS = re.compile(r"^file://.*(?=/[^/]+$)")
_REVISIONS = re.compile(r"git\+(\S+)@[^@\s]+")
_COMMIT = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}\b")


@dataclass(frozen=True)
class Column:
    target: str
    day: Day = "own"
    dependencies: frozenset[str] = frozenset()
    """Packages that are pinned beside the engine's, and do not make it another table's target."""
    subject: str = field(default="", compare=False)
    """Of its commit, if that is known."""
    place: tuple[float, ...] = field(default=(), compare=False)
    """Of its commit among the others."""

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Each package with its version or `@REF`. A plugin comes before the engine that it extends."""
        _, *pieces = _PART.split(self.target)
        parts = [
            (
                name,
                "@" * (sign == "@") + _brief(value.strip()) + (extras or ""),
            )
            for name, extras, sign, value in zip(*(pieces[start::4] for start in range(4)), strict=True)
        ]
        names = [name for name, _ in parts]
        plugins = {name for name in names if any(name.startswith(f"{other}-") for other in names)}
        return sorted(parts, key=lambda part: (part[0] in self.dependencies, part[0] not in plugins))

    @cached_property
    def engine(self) -> str:
        names = (name for name, _ in self.parts if name not in self.dependencies)
        return " + ".join(names) or ("Other targets" if self.target else "No target")

    @cached_property
    def versions(self) -> tuple[Version, ...] | None:
        """In the order of `parts`. None for a target that has no place among releases, such as a commit."""
        try:
            versions = Target.parse(self.target).versions
            return None if "@" in self.target else tuple(versions[name] for name, _ in self.parts)
        except (ValueError, KeyError):
            return None

    @cached_property
    def is_release(self) -> bool:
        return self.day == "own" and not self.dependencies and self.versions is not None

    @cached_property
    def heading(self) -> str:
        return self.parts[0][1] if self.parts else self.target or "Python alone"

    @cached_property
    def companions(self) -> list[str]:
        return [f"{name} {version}" for name, version in self.parts[1:]]

    @cached_property
    def day_note(self) -> str:
        return {"own": "", "nightly": "with the newest dependencies"}.get(str(self.day), f"as of {self.day}")

    @cached_property
    def follows(self) -> str | None:
        """What it shares with the columns that it succeeds, as `latest` or a branch moves on."""
        if "@" in self.target:
            pinned = sorted(part for part in self.parts if part[0] in self.dependencies)
            return f"commits of {_REVISIONS.findall(self.target)} with {pinned}"
        return "latest" if self.day == "nightly" and self.versions and not self.dependencies else None

    @cached_property
    def label(self) -> str:
        """As in "0.9.0rc2 (vllm 0.9.1)"."""
        companions = f"({', '.join(self.companions)})" * bool(self.companions)
        return " ".join(filter(None, (self.heading, companions, self.day_note)))

    @cached_property
    def order(self) -> tuple[bool, bool, tuple[Version, ...], tuple[float, ...], str, str]:
        versions = self.versions
        return not self.is_release, versions is None, versions or (), self.place, self.target, str(self.day)


def _brief(origin: str) -> str:
    """A revision without its repository, or a checkout's own folder. A cell's page has the whole target."""
    return short_hashes(_PARENT_FOLDERS.sub("…", _REPOSITORY.sub("", origin)))


def short_hashes(text: str) -> str:
    return _COMMIT.sub(r"\1", text)


@functools.lru_cache(maxsize=4096)
def column_of(target: str, day: Day, dependencies: frozenset[str] = frozenset()) -> Column:
    """Shared, so that each target is parsed once."""
    return Column(target, day, dependencies)


# Whether one release directly follows another. Only then may a row say "broke in" or "fixed in".


class Releases:
    """Every release that the results name. The report never asks an index."""

    def __init__(self, named: Iterable[tuple[str, str]], searches: Iterable[Search]) -> None:
        pairs = set(named)
        self._found = set()
        for search in (search for search in searches if search.axis == "releases"):
            points = [*search.candidates, *(probe.point for probe in search.probes)]
            pairs |= {(name, version) for name, _, version in (point.partition("==") for point in points)}
            if search.status == "found":
                self._found.add((search.before, search.after))
        known = defaultdict(set)
        for name, version in pairs:
            with suppress(InvalidVersion):
                known[name].add(Version(version))
        self._known = {name: sorted(versions) for name, versions in known.items()}

    def are_neighbours(self, older: Column, newer: Column) -> bool:
        """Only the first package may differ: otherwise nothing shows which one made the change."""
        if not older.versions or not newer.versions or older.parts[1:] != newer.parts[1:]:
            return False
        name, first, second = older.parts[0][0], older.versions[0], newer.versions[0]
        known = self._known.get(name, [])
        if bisect.bisect_right(known, first) < bisect.bisect_left(known, second):
            return False
        return second in _successors(first) or (f"{name}=={first}", f"{name}=={second}") in self._found


def _successors(version: Version) -> list[Version]:
    base = version.base_version
    if version.dev is not None or version.local:
        return []
    if version.pre:
        return [Version(f"{base}{version.pre[0]}{version.pre[1] + 1}")]
    *leading, last = version.release
    return [
        Version(".".join(map(str, (*leading, last + 1)))),
        Version(f"{base}.post{(version.post or 0) + 1}"),
    ]
