"""Whether one release directly follows another. Only then may a row say "broke in" or "fixed in"."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from harness.report.columns import Column
from harness.results.searches import Search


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
