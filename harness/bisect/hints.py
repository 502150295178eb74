"""What stored results say about where to search. They only suggest: a search checks its ends itself."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from harness.bisect import ends, wording
from harness.bisect.axis import Axis
from harness.bisect.commits import locate_repository
from harness.environment.pairings import Pairings
from harness.errors import UsageError
from harness.results import Result, StoredResult
from harness.run import Bench, Cell
from harness.versions import Target


@dataclass(frozen=True)
class Mark:
    place: Any
    """Orders the marks of one line."""
    point: str
    end: str
    """As --good or --bad takes it."""
    is_bad: bool


@dataclass(frozen=True)
class Line:
    """Results that differ in one thing only, oldest first."""

    marks: list[Mark]
    at: Target
    """What has to stand still to stay on it."""

    @property
    def boundaries(self) -> list[tuple[Mark, Mark]]:
        return [(one, other) for one, other in itertools.pairwise(self.marks) if one.is_bad != other.is_bad]

    def could_hold(self, end: str) -> bool:
        point = self.marks[0].point
        if ends.is_day(end) or ends.is_day(point):
            return ends.is_day(end) and ends.is_day(point)
        return "==" not in end or f" {point.partition('==')[0]}==" in f" {end}"

    @property
    def warning(self) -> str | None:
        pairs = [(one.point, other.point) for one, other in self.boundaries]
        return wording.several_boundaries(pairs) if len(pairs) > 1 else None


@dataclass(frozen=True)
class Hints:
    template: Cell
    at: Target
    known: Sequence[StoredResult]
    pairings: Pairings
    bench: Bench
    repository: str | None

    def complete(self, good: str | None, bad: str | None) -> tuple[tuple[str, str], Target]:
        """Give both ends, and what stands still. Of several boundaries, the newest is taken."""
        if good is not None and bad is not None:
            return (good, bad), self.at
        given = bad if good is None else good
        for line in self._lines():
            if given is None:
                pair = line.boundaries[-1] if line.boundaries else ()
                found = {mark.is_bad: mark.end for mark in pair}
            elif self.repository or line.could_hold(given):
                found = {mark.is_bad: mark.end for mark in line.marks} | {good is None: given}
            else:
                continue
            if len(found) == 2:
                self.bench.progress.note(f"From stored results: --good {found[False]} --bad {found[True]}")
                return (found[False], found[True]), line.at
        raise UsageError(
            f"No stored results of {self.template.scenario.id} [{self.template.variant}] show where to "
            "search. Pass --good and --bad, or run `repro run --matrix` first with the same --results."
        )

    def warnings(self, axis: Axis) -> tuple[str, ...]:
        points = set(axis.points)
        near = (line for line in self._lines() if any(mark.point in points for mark in line.marks))
        return tuple(filter(None, (line.warning for line in near)))[:1]

    def _lines(self) -> list[Line]:
        """Those of releases come before those of days."""
        groups: dict[tuple[bool, str, Target], dict[str, Mark]] = defaultdict(dict)
        for result, target in self._results():
            for name, at, mark in self._marks(result, target):
                marks = groups[ends.is_day(mark.end), name, at]
                if mark.is_bad or mark.point not in marks:  # A bug that has shown once is there.
                    marks[mark.point] = mark
        return [
            Line(sorted(groups[key].values(), key=lambda mark: mark.place), key[2])
            for key in sorted(groups, key=lambda key: (key[0], -len(groups[key])))
        ]

    def _results(self) -> Iterator[tuple[Result, Target]]:
        model = self.bench.machine.device_model(self.template.hardware)
        for result in (stored.result for stored in self.known):
            if (
                (result.scenario, result.variant) == (self.template.scenario.id, self.template.variant)
                and result.verdict in ("reproduced", "passed")
                and result.device_model == model
            ):
                with suppress(ValueError):
                    target = Target.parse(result.target)
                    if set(map(str, self.at.pins)) <= set(map(str, target.pins)):
                        yield result, target

    def _marks(self, result: Result, target: Target) -> Iterator[tuple[str, Target, Mark]]:
        is_bad, pin = result.verdict == "reproduced", target.unreleased
        if self.repository:
            clone = self.bench.clones.open(locate_repository(self.repository))
            commit = pin and pin.origin and pin.origin.revision
            if commit and commit.isalnum() and clone.has(commit):
                yield "", self.at, Mark(clone.depth(commit), commit, commit, is_bad)
            return
        if pin:
            return
        on_own_day = result.as_of == self.template.as_of
        for name in sorted(set(target.versions) - set(self.at.names)) if on_own_day else ():
            moving = target.without(*self.at.names).without(
                *set(target.names) - {name, *self.pairings.followers(name)}
            )
            version = target.versions[name]
            yield (
                name,
                target.without(*moving.names),
                Mark(version, f"{name}=={version}", str(moving), is_bad),
            )
        if result.lock and (day := result.lock.as_of):
            yield "", target, Mark(day, str(day), str(day), is_bad)
