"""Turn the options of `repro bisect` into an axis, and refuse bad input before anything is installed."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from harness.bisect import axes, ends
from harness.bisect.axes import Axis, Companions, DateAxis, ReleaseAxis, commit_axis
from harness.bisect.search import Rules
from harness.environment.recipes import Pairings
from harness.errors import UsageError
from harness.results.model import Result, StoredResult
from harness.run.cell import Cell
from harness.run.placement import choose_backend
from harness.run.schedule import measures_speed
from harness.run.selection import Selection, check_releases, choose_variant, having_variant
from harness.run.services import Services
from harness.scenario.format import Scenario
from harness.scenario.versions import Target, locate_repository

# What stored results say about where to search. They only suggest: a search checks its ends itself.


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
        return axes.several_boundaries(pairs) if len(pairs) > 1 else None


@dataclass(frozen=True)
class Hints:
    template: Cell
    at: Target
    known: Sequence[StoredResult]
    pairings: Pairings
    services: Services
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
                self.services.progress.note(f"From stored results: --good {found[False]} --bad {found[True]}")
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
        model = self.services.machine.device_model(self.template.hardware)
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
            clone = self.services.clones.open(locate_repository(self.repository))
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


# Turn the command's options into an axis, and refuse bad input before anything is built.

Kind = Literal["releases", "commits", "dates"]


@dataclass(frozen=True)
class Wishes:
    """The command's options."""

    good: str | None
    bad: str | None
    at: Target
    repository: str | None
    selection: Selection
    rules: Rules
    most_runs: int


@dataclass(frozen=True)
class Question:
    template: Cell
    kind: Kind
    axis: Axis
    finds_fix: bool
    rules: Rules
    most_runs: int
    look_ahead: bool
    """False where our own load could cross the scenario's threshold."""
    arguments: tuple[str, ...]
    """Those of `repro bisect` that say what is searched, spelled so that they mean the same tomorrow."""
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        points, cell = self.axis.points, self.template
        return (
            f"Looking for the {'fix' if self.finds_fix else 'bug'} of {cell.scenario.id} [{cell.variant}], "
            f"on {cell.hardware}: {axes.counted(len(points) - 1, self.axis.unit)} "
            f"after {axes.short(points[0])}, up to {axes.short(points[-1])}."
        )

    @property
    def good(self) -> str:
        return self.axis.points[-1 if self.finds_fix else 0]

    @property
    def bad(self) -> str:
        return self.axis.points[0 if self.finds_fix else -1]


def pose(scenario: Scenario, wishes: Wishes, known: Sequence[StoredResult], services: Services) -> Question:
    template = _template(scenario, wishes.selection, services)
    pairings = services.pairings
    rules = replace(wishes.rules, intermittent=wishes.rules.intermittent or scenario.document.attempts > 1)
    at = services.pin_latest(replace(template, target=wishes.at)).target
    stored = Hints(template, at, known, pairings, services, wishes.repository)
    (good, bad), at = stored.complete(wishes.good, wishes.bad)
    kind: Kind
    axis: Axis
    if wishes.repository:
        ends.check_revisions(good, bad)
        kind = "commits"
        axis, finds_fix = commit_axis(wishes.repository, good, bad, template, at, pairings, services)
        good, bad = (axis.points[end] for end in ((-1, 0) if finds_fix else (0, -1)))
    elif isinstance(parsed := ends.parse(good, bad, template.target, pairings, services.index), ends.Days):
        kind, finds_fix = "dates", parsed.good > parsed.bad
        target = template.target.without(*at.names).with_pins(*at.pins)
        axis = _date_axis(parsed, replace(template, target=target), services)
        good, bad, at = str(parsed.good), str(parsed.bad), axis.cell(0).target
    else:
        kind, finds_fix = "releases", parsed.finds_fix
        axis = _release_axis(parsed, template, at, pairings, services)
        good, bad = str(parsed.good), str(parsed.bad)
    warnings = () if rules.intermittent else stored.warnings(axis)
    arguments = ("--good", good, "--bad", bad, *(("--at", str(at)) if at.pins else ()))
    return Question(
        template,
        kind,
        axis,
        finds_fix,
        rules,
        wishes.most_runs,
        not measures_speed(scenario),
        arguments,
        warnings,
    )


def _template(scenario: Scenario, selection: Selection, services: Services) -> Cell:
    """The variant and the backend are chosen once, for every run."""
    having_variant([scenario], selection.variant)
    variant, ruled_out = choose_variant(scenario, selection, services)
    cell = Cell(
        scenario,
        variant,
        scenario.document.versions.targets[0],
        selection.as_of,
        attempts=1,
        ruled_out=ruled_out,
        backend=selection.backend,
        image=selection.image,
        base_image=selection.base_image,
        confirm_surprise=False,
        confine=selection.confine,
    )
    return replace(cell, backend=choose_backend(cell, services))


def _date_axis(days: ends.Days, template: Cell, services: Services) -> DateAxis:
    if template.as_of or template.image == "official":
        raise UsageError("The search moves the day itself. Leave out --as-of and --image official.")
    if not template.target.pins and not template.environment.add:
        raise UsageError("Nothing is installed, so no dependency can move. Name a target with --at.")
    first, last = sorted((days.good, days.bad))
    return DateAxis(check_releases(replace(template, as_of=last), services, from_file=False), first, last)


def _release_axis(
    releases: ends.Releases, template: Cell, at: Target, pairings: Pairings, services: Services
) -> ReleaseAxis:
    name = releases.name
    if name in at.names:
        raise UsageError(f"--at holds {name} still, and the ends move it. Leave it out of --at.")
    reported = services.pin_latest(replace(template, target=template.target.without(name, *at.names))).target
    reported = reported.with_pins(*(pin for pin in template.target.pins if pin.name == name))
    companions = Companions.of(name, reported, releases.shared.with_pins(*at.pins), pairings)
    older, newer = (releases.bad, releases.good) if releases.finds_fix else (releases.good, releases.bad)
    cells = []
    for end in (older, newer):
        (pin,) = (pin for pin in end.pins if pin.name == name)
        companions = replace(companions, extras=pin.extras or companions.extras)
        named = tuple(pairing for pairing in companions.following if pairing.follower not in end.names)
        target = (
            replace(companions, following=named).around(pin).with_pins(*end.without(name, *at.names).pins)
        )
        cells.append(check_releases(replace(template, target=target), services, from_file=False))
    first, last = (services.index.release(name, end.versions[name]) for end in (older, newer))
    return ReleaseAxis.between(first, last, (cells[0], cells[1]), companions, services.index)
