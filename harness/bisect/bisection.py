"""One bisection: a walk along its axis and, from two days, further ones down to a package and its release."""

from collections.abc import Iterable
from dataclasses import replace

from harness.bisect.axes import Axis, Companions, DependencyAxis, ReleaseAxis
from harness.bisect.question import Question
from harness.bisect.trials import Trials
from harness.bisect.walk import Course, SearchOutcome, Walk
from harness.environment.lock import moves_between
from harness.results.model import StoredResult
from harness.results.searches import Probe
from harness.results.writing import ResultStore
from harness.run.services import Services


class Bisection:
    def __init__(
        self, question: Question, services: Services, store: ResultStore, known: Iterable[StoredResult]
    ) -> None:
        self.question = question
        self.warnings: list[str] = []
        self._services = services
        self._walks: list[Walk] = []
        self._finding: SearchOutcome | None = None
        self._trials = Trials(services, store, known)
        self._course = Course(
            self._trials,
            services.progress,
            self._warn,
            question.finds_fix,
            question.most_runs,
            question.look_ahead,
        )

    @property
    def finding(self) -> SearchOutcome | None:
        """As far as it has come: `run` may have been stopped."""
        if self._finding or not self._walks:
            return self._finding
        unfinished = SearchOutcome.of(self._walks[-1])
        return replace(unfinished, status="inconclusive", change=None)

    @property
    def probes(self) -> list[Probe]:
        """Each run once, though a later walk may use it again."""
        probes: list[Probe] = []
        for walk in self._walks:
            earlier = {probe.result for probe in probes} - {None}
            probes += (probe for probe in walk.probes if probe.result not in earlier)
        return probes

    @property
    def runs(self) -> int:
        return len(self._trials.seconds)

    def run(self) -> SearchOutcome:
        for warning in self.question.warnings:
            self._warn(warning)
        walk = self._walk(self.question.axis)
        finding = SearchOutcome.of(walk)
        if self.question.kind == "dates" and finding.status != "inconclusive":
            finding = self._narrow_to_package(walk, finding)
        self._finding = finding
        return finding

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self._services.progress.warn(text)

    def _walk(self, axis: Axis) -> Walk:
        seen = any(walk.tally.disagrees_with_itself for walk in self._walks)
        rules = self.question.rules
        walk = Walk(axis, replace(rules, intermittent=rules.intermittent or seen), self._course)
        self._walks.append(walk)
        walk.run()
        return walk

    def _narrow_to_package(self, days: Walk, finding: SearchOutcome) -> SearchOutcome:
        older, newer = (days.axis.cell(point) for point in days.boundary)
        moves = moves_between(
            *(self._services.locks.get(self._services.lock_request(c)) for c in (older, newer))
        )
        between = f"{finding.before.point} and {finding.after.point}"
        if not moves:
            reason = f"No package's version differs between {between}, yet they behave differently."
            return replace(finding, status="inconclusive", change=None, confidence=0, reason=reason)
        self._services.progress.note(f"Between {between}: {', '.join(map(str, moves))}.")
        if not (changed := [move for move in moves if move.old and move.new]):
            reason = f"Between {between}, packages only came or went: {', '.join(map(str, moves))}."
            return replace(finding, status="range", reason=reason)
        axis = DependencyAxis(changed, (older, newer))
        walk = self._walk(axis)
        if walk.standing.status == "range":
            turned = axis.reversed_within(*walk.boundary)
            if (second := self._walk(turned)).standing.status == "found":
                axis, walk = turned, second
        before, after = walk.boundary
        if walk.standing.status == "found":
            finding = self._narrow_to_release(axis, before)
        else:
            finding = SearchOutcome.of(walk)
            together = "These packages could not be tried one at a time."
            finding = replace(finding, reason=together if finding.status == "range" else finding.reason)
            moved = axis.moves[before:after]
            finding = replace(
                finding,
                before=replace(finding.before, point=" ".join(f"{move.name}=={move.old}" for move in moved)),
                after=replace(finding.after, point=" ".join(f"{move.name}=={move.new}" for move in moved)),
            )
        if finding.change is None:
            return finding
        remarks = (*finding.change.remarks, f"It came with the dependencies between {between}.")
        return replace(finding, change=replace(finding.change, remarks=remarks))

    def _narrow_to_release(self, packages: DependencyAxis, before: int) -> SearchOutcome:
        move = packages.moves[before]
        assert move.old and move.new
        index = self._services.index
        older, newer = packages.cell(before), packages.cell(before + 1)
        old, new = index.release(move.name, move.old), index.release(move.name, move.new)
        companions = Companions(packages.pinned(before).without(move.name))
        axis = ReleaseAxis.between(old, new, (older, newer), companions, index)
        # Only what the newer day could have installed.
        inner = [
            release
            for release in axis.releases[1:-1]
            if (move.new.is_prerelease or not release.version.is_prerelease)
            and not (release.day and newer.as_of and release.day > newer.as_of)
        ]
        return SearchOutcome.of(self._walk(replace(axis, releases=[old, *inner, new])))
