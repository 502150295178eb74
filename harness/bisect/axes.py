"""The axes that a search runs along: releases, days, dependencies and commits."""

import collections
import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

from harness.bisect import ends
from harness.bisect.search import NextRun
from harness.environment.commits.clones import Clone
from harness.environment.index.releases import Index, Release
from harness.environment.lock import Move
from harness.environment.recipes import Pairing, Pairings
from harness.environment.resolver import today
from harness.errors import UsageError
from harness.run.cell import Cell
from harness.run.selection import check_releases
from harness.run.services import Services
from harness.scenario.versions import Pin, Target, locate_repository

# What the search needs of the line that it runs along.


@dataclass(frozen=True)
class Change:
    """What a point brought, as far as a maintainer can be told."""

    name: str
    subject: str | None = None
    author: str | None = None
    pull_request: int | None = None
    remarks: tuple[str, ...] = ()
    unsearched: tuple[str, ...] = ()
    """What came with it, but lies off the axis."""


class Axis(Protocol):
    @property
    def unit(self) -> str:
        """What one point is called."""

    @property
    def points(self) -> Sequence[str]:
        """Oldest first, from one end to the other."""

    def cell(self, point: int) -> Cell:
        """Raises ReproError if the point cannot be tried."""

    def may_have_run(self, point: int, targets: str) -> bool:
        """A guess that costs nothing. `targets` are those of the stored results, as one text."""

    def change(self, before: int, after: int) -> Change: ...


# Phrases that a search's progress and its summary share.


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def short(point: str) -> str:
    return point[:12] if re.fullmatch(r"[0-9a-f]{40,}", point) else point


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def percent(chance: float) -> str:
    """Rounded down, and never to certainty."""
    return f"{min(999, int(chance * 1000)) / 10:g}%"


def purpose(step: NextRun) -> str:
    if step.purpose == "end":
        return f", the {'bad' if step.point else 'good'} end"
    return ", to confirm it" * (step.purpose == "confirm")


def verdicts(seen: Iterable[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in collections.Counter(seen).most_common())


def several_boundaries(pairs: Iterable[tuple[str, str]]) -> str:
    listed = "; ".join(f"{short(one)} to {short(other)}" for one, other in pairs)
    return (
        f"Stored results show more than one boundary: {listed}. A search finds one only. "
        "Choose it with --good and --bad."
    )


# The rest of the target, while one package moves.


@dataclass(frozen=True)
class Companions:
    held: Target
    following: tuple[Pairing, ...] = ()
    extras: tuple[str, ...] = ()
    """The moving package's."""

    @classmethod
    def of(cls, moving: str, reported: Target, at: Target, pairings: Pairings) -> Self:
        """What `at` names stands still. Of the reported target's other packages, followers follow."""
        following = tuple(pairing for pairing in pairings.led_by(moving) if pairing.follower not in at.names)
        whole = reported.with_pins(*at.pins)
        extras = next((pin.extras for pin in whole.pins if pin.name == moving), ())
        return cls(whole.without(moving, *(pairing.follower for pairing in following)), following, extras)

    def around(self, pin: Pin) -> Target:
        followers = (pairing.follower_of(pin.version) for pairing in self.following if pin.version)
        return self.held.with_pins(
            Pin(pin.name, pin.version, pin.extras or self.extras, pin.origin), *followers
        )


# The axis of one package's releases.


@dataclass(frozen=True)
class ReleaseAxis:
    releases: Sequence[Release]
    ends: tuple[Cell, Cell]
    """The older and the newer. The cells between differ from the newer in their target alone."""
    companions: Companions
    left_out: Sequence[Release] = ()
    unit: str = "release"

    @classmethod
    def between(
        cls, older: Release, newer: Release, ends: tuple[Cell, Cell], companions: Companions, index: Index
    ) -> Self:
        """Yanked releases are left out. The list runs downwards if `newer` has the lower version."""
        low, high = sorted((older.version, newer.version))
        inner = [release for release in index.releases(older.name) if low < release.version < high]
        inner.sort(key=lambda release: release.version, reverse=newer.version == low)
        offered = [release for release in inner if not release.yanked]
        return cls([older, *offered, newer], ends, companions, [item for item in inner if item.yanked])

    @cached_property
    def points(self) -> list[str]:
        return [str(release) for release in self.releases]

    def cell(self, point: int) -> Cell:
        if point in (0, len(self.releases) - 1):
            return self.ends[point > 0]
        release = self.releases[point]
        return replace(self.ends[1], target=self.companions.around(Pin(release.name, release.version)))

    def may_have_run(self, point: int, targets: str) -> bool:
        return f"=={self.releases[point].version}" in targets

    def change(self, before: int, after: int) -> Change:
        release = self.releases[after]
        low, high = sorted((self.releases[before].version, release.version))
        yanked = [str(item.version) for item in self.left_out if low < item.version < high]
        return Change(
            f"{release.name} {release.version}" + f", released on {release.day}" * bool(release.day),
            remarks=(f"Yanked, and so not tried: {', '.join(yanked)}.",) * bool(yanked),
        )


# The axis of days: the target stands still, and its dependencies resolve as they stood on each.


@dataclass(frozen=True)
class DateAxis:
    template: Cell
    first: datetime.date
    last: datetime.date
    unit: str = "day"

    @cached_property
    def points(self) -> list[str]:
        return [str(self._day(point)) for point in range((self.last - self.first).days + 1)]

    def cell(self, point: int) -> Cell:
        return replace(self.template, as_of=self._day(point))

    def may_have_run(self, point: int, targets: str) -> bool:
        return self.points[point] in targets

    def change(self, before: int, after: int) -> Change:
        return Change(f"the dependencies of {self.points[after]}")

    def _day(self, point: int) -> datetime.date:
        return self.first + datetime.timedelta(days=point)


# The axis between two days' locks: each point moves one more package to its newer release.


@dataclass(frozen=True)
class DependencyAxis:
    moves: Sequence[Move]
    """Of packages that both locks have. The others come and go with those that ask for them."""
    ends: tuple[Cell, Cell]
    unit: str = "package"

    @cached_property
    def points(self) -> list[str]:
        return ["no package moved", *(f"{move.name}=={move.new}" for move in self.moves)]

    def cell(self, point: int) -> Cell:
        if point in (0, len(self.moves)):
            return self.ends[point > 0]
        return replace(self.ends[1], target=self.pinned(point))

    def pinned(self, point: int) -> Target:
        """Moved packages are pinned too. Left free, one would stay back unseen until another let it move."""
        pins = (
            Pin(move.name, move.new if place < point else move.old) for place, move in enumerate(self.moves)
        )
        return self.ends[1].target.with_pins(*pins)

    def may_have_run(self, point: int, targets: str) -> bool:
        return self.points[point] in targets

    def change(self, before: int, after: int) -> Change:
        return Change(", ".join(map(str, self.moves[before:after])))

    def reversed_within(self, before: int, after: int) -> "DependencyAxis":
        """A package that needs another's newer release can move only after it."""
        moves = [*self.moves[:before], *reversed(self.moves[before:after]), *self.moves[after:]]
        return replace(self, moves=moves)


# The axis of commits: a repository's first-parent line.

_PULL_REQUEST = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)\s*$")


@dataclass(frozen=True)
class CommitAxis:
    points: Sequence[str]
    clone: Clone
    pin: Pin
    companions: Companions
    template: Cell
    services: Services
    unit: str = "commit"
    _cells: dict[int, Cell] = field(default_factory=dict)

    def cell(self, point: int) -> Cell:
        if point not in self._cells:
            self._cells[point] = self._locate(point)
        return self._cells[point]

    def _locate(self, point: int) -> Cell:
        assert self.pin.origin
        origin = replace(self.pin.origin, revision=self.points[point], commit=None)
        alone = Target((replace(self.pin, version=None, origin=origin),))
        cell = self.services.pin_commit(replace(self.template, target=alone))
        followers = [self.services.follower_of(cell, pairing) for pairing in self.companions.following]
        target = replace(self.companions, following=()).around(cell.target.pins[0])
        return replace(cell, target=target.with_pins(*followers))

    def may_have_run(self, point: int, targets: str) -> bool:
        return self.points[point] in targets

    def change(self, before: int, after: int) -> Change:
        commit = self.points[after]
        author, parents, subject, body = self.clone.show(commit, "%an%x00%P%x00%s%x00%b").split("\0", 3)
        match = _PULL_REQUEST.search(subject)
        remarks = []
        if len(parents.split()) > 1:
            merged = self.clone.lines("rev-list", f"{commit}^..{commit}^2")
            remarks.append(
                f"It merges {counted(len(merged), 'commit')}, "
                f"up to {short(parents.split()[1])}. The search keeps to the first-parent line."
            )
            if match and match[1] and body.strip():
                remarks.append(f"The pull request's title: {body.strip().splitlines()[0]}")
        # The older end may lie on a branch that the first commit of the line merges.
        came = self.clone.lines("rev-list", "--reverse", f"{self.points[0]}..{self.points[1]}")
        is_off_line = before == 0 and self.clone.show(self.points[1], "%P").split()[0] != self.points[0]
        return Change(
            commit,
            subject,
            author,
            int(match[1] or match[2]) if match else None,
            tuple(remarks),
            tuple(came[:-1]) if is_off_line else (),
        )


def commit_axis(
    repository: str, good: str, bad: str, template: Cell, at: Target, pairings: Pairings, services: Services
) -> tuple[CommitAxis, bool]:
    """Give the axis, and whether its good end is the newer."""
    origin = locate_repository(repository)
    if at.unreleased or template.image == "official":
        raise UsageError("The search builds commits itself. Leave out --image official, and commits in --at.")
    clone = services.clones.open(origin)
    good, bad = _commit("--good", good, clone), _commit("--bad", bad, clone)
    ends.check_different(good, bad)
    finds_fix = clone.is_ancestor(bad, good)
    older, newer = (bad, good) if finds_fix else (good, bad)
    points = _first_parent_line(older, newer, clone)
    newest = Target((Pin("", None, origin=replace(origin, revision=newer)),))
    (pin,) = services.pin_commit(replace(template, target=newest)).target.pins
    if pin.name in at.names:
        raise UsageError(f"--at holds {pin.name} still, and the commits move it. Leave it out of --at.")
    reported = template.target.without(*(item.name for item in template.target.pins if item.origin))
    companions = Companions.of(pin.name, reported, at, pairings)
    held = services.pin_latest(replace(template, target=companions.held)).target
    # One day for all: with each commit's own, a dependency's release would be put down to a commit.
    days = [clone.day(newer), *(services.index.release(*release).day for release in held.releases.items())]
    day = template.environment.as_of or min(today(), max(filter(None, days)))
    axis = CommitAxis(
        points, clone, pin, replace(companions, held=held), replace(template, as_of=day), services
    )
    if not companions.following:
        check_releases(axis.cell(len(points) - 1), services, from_file=False)
    return axis, finds_fix


def _commit(option: str, revision: str, clone: Clone) -> str:
    try:
        return clone.commit(revision)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None


def _first_parent_line(older: str, newer: str, clone: Clone) -> list[str]:
    if not clone.is_ancestor(older, newer):
        base = clone.merge_base(older, newer)
        advice = (
            f"They part at {short(base)}: try that as the older end."
            if base
            else "They share no history. Check both, and that the repository is not a shallow one."
        )
        raise UsageError(
            f"{short(older)} and {short(newer)} are on unrelated branches: "
            f"neither is an ancestor of the other. {advice}"
        )
    return [older, *clone.line_after(older, newer)]
