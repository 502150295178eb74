"""The axis of commits: a repository's first-parent line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.bisect import ends, wording
from harness.bisect.axis import Change
from harness.bisect.companions import Companions
from harness.environment.commits.clones import Clone
from harness.environment.pairings import Pairings
from harness.environment.resolver import today
from harness.errors import UsageError
from harness.run import Bench, Cell
from harness.run.selection import check_releases
from harness.versions import Origin, Pin, Target
from harness.versions.origin import repository_url, subdirectory_in

_PULL_REQUEST = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)\s*$")


@dataclass(frozen=True)
class CommitAxis:
    points: Sequence[str]
    clone: Clone
    pin: Pin
    companions: Companions
    template: Cell
    bench: Bench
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
        cell = self.bench.pin_latest(replace(self.template, target=alone))
        if self.companions.following:
            cell = self.bench.with_version(cell)
        return replace(cell, target=self.companions.around(cell.target.pins[0]))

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
                f"It merges {wording.counted(len(merged), 'commit')}, "
                f"up to {wording.short(parents.split()[1])}. The search keeps to the first-parent line."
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


def locate_repository(text: str) -> Origin:
    try:
        address, _, folder = text.removeprefix("git+").partition("#subdirectory=")
        return Origin(repository_url(address), "HEAD", subdirectory_in(f"subdirectory={folder}"))
    except ValueError as error:
        raise UsageError(f"--repo: {error}") from None


def commit_axis(
    repository: str, good: str, bad: str, template: Cell, at: Target, pairings: Pairings, bench: Bench
) -> tuple[CommitAxis, bool]:
    """Give the axis, and whether its good end is the newer."""
    origin = locate_repository(repository)
    if at.unreleased or template.image == "official":
        raise UsageError("The search builds commits itself. Leave out --image official, and commits in --at.")
    clone = bench.clones.open(origin)
    good, bad = _commit("--good", good, clone), _commit("--bad", bad, clone)
    ends.check_different(good, bad)
    finds_fix = clone.is_ancestor(bad, good)
    older, newer = (bad, good) if finds_fix else (good, bad)
    points = _first_parent_line(older, newer, clone)
    newest = Target((Pin("", None, origin=replace(origin, revision=newer)),))
    (pin,) = bench.pin_latest(replace(template, target=newest)).target.pins
    if pin.name in at.names:
        raise UsageError(f"--at holds {pin.name} still, and the commits move it. Leave it out of --at.")
    reported = template.target.without(*(item.name for item in template.target.pins if item.origin))
    companions = Companions.of(pin.name, reported, at, pairings)
    held = bench.pin_latest(replace(template, target=companions.held)).target
    # One day for all: with each commit's own, a dependency's release would be put down to a commit.
    days = [clone.day(newer), *(bench.index.release(*release).day for release in held.releases.items())]
    day = template.environment.as_of or min(today(), max(filter(None, days)))
    axis = CommitAxis(points, clone, pin, replace(companions, held=held), replace(template, as_of=day), bench)
    if not companions.following:
        check_releases(axis.cell(len(points) - 1), bench, from_file=False)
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
            f"They part at {wording.short(base)}: try that as the older end."
            if base
            else "They share no history. Check both, and that the repository is not a shallow one."
        )
        raise UsageError(
            f"{wording.short(older)} and {wording.short(newer)} are on unrelated branches: "
            f"neither is an ancestor of the other. {advice}"
        )
    descendants = set(clone.lines("rev-list", "--ancestry-path", f"{older}..{newer}"))
    line = clone.lines("rev-list", "--first-parent", "--reverse", f"{older}..{newer}")
    return [older, *(commit for commit in line if commit in descendants)]
