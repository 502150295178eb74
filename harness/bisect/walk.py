"""Drive the search along one axis: ask it for a point, get a trial there, and tell it what came."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from harness.bisect import axes
from harness.bisect.axes import Axis, Change
from harness.bisect.search import (
    Conclusion,
    NextRun,
    Rules,
    Status,
    Tally,
    decide,
    give_up,
    likely_next,
    outlook,
)
from harness.bisect.trials import Trial, Trials
from harness.errors import ReproError
from harness.progress import Progress
from harness.results.searches import Probe

_RECENT_RUNS = 5  # The first ones download and compile, and would make every estimate too long.


@dataclass(frozen=True)
class Course:
    """What all the walks of one bisection share."""

    trials: Trials
    progress: Progress
    warn: Callable[[str], None]
    finds_fix: bool
    most_runs: int
    look_ahead: bool


class Walk:
    """The search counts from the good end, and an axis from the older one. Here, `point` is the axis's."""

    def __init__(self, axis: Axis, rules: Rules, course: Course) -> None:
        self.axis = axis
        self.rules = rules
        self.course = course
        self.tally = Tally.empty(len(axis.points))
        self.seen: dict[int, list[Trial]] = defaultdict(list)
        self.probes: list[Probe] = []
        self.conclusion: Conclusion | None = None
        self._recalled: set[int] = set()
        self._counted: set[object] = set()  # Two days may have one lock, and a run must count only once.

    def flip(self, number: int) -> int:
        """From the search's number to the axis's, or back."""
        return len(self.tally) - 1 - number if self.course.finds_fix else number

    @property
    def standing(self) -> Conclusion:
        return self.conclusion or give_up(self.tally, self.rules, "out-of-runs")

    @property
    def boundary(self) -> tuple[int, int]:
        """The points before and after."""
        before, after = sorted((self.flip(self.standing.good), self.flip(self.standing.bad)))
        return before, after

    @property
    def rate(self) -> float | None:
        view = outlook(self.tally, self.rules)
        return view.rate if view and self.tally.disagrees_with_itself else None

    def run(self) -> Conclusion:
        self._recall_all()
        while isinstance(step := self._next(), NextRun):
            if self._recall(self.flip(step.point)):
                continue
            if len(self.course.trials.seconds) >= self.course.most_runs:
                step = give_up(self.tally, self.rules, "out-of-runs")
                break
            self._probe(step)
        self.conclusion = step
        return step

    def _next(self) -> NextRun | Conclusion:
        """One failure in an earlier search must not hide the boundary for good, so it gets a second run."""
        step = decide(self.tally, self.rules)
        if isinstance(step, Conclusion) and step.status == "range":
            for number in range(step.good + 1, step.bad):
                if [trial.reused for trial in self.seen[self.flip(number)]] == [True]:
                    return NextRun(number, "narrow")
        return step

    def _recall_all(self) -> None:
        targets = self.course.trials.targets
        for point in range(len(self.tally)):
            if self.axis.may_have_run(point, targets):
                self._recall(point, own_day_only=True)
        if self.probes:
            self.course.progress.note(f"Stored results give {axes.counted(len(self.probes), 'run')}.")
        if self.rules.intermittent or self.tally.disagrees_with_itself or len(self.tally.boundaries) < 2:
            return
        pairs = sorted(sorted(map(self.flip, pair)) for pair in self.tally.boundaries)
        names = self.axis.points
        self.course.warn(axes.several_boundaries([(names[one], names[other]) for one, other in pairs]))

    def _recall(self, point: int, *, own_day_only: bool = False) -> bool:
        """Take in the point's stored runs, and say whether there were any."""
        if point in self._recalled:
            return False
        found: list[Trial] = []
        with suppress(ReproError):
            cell = self.axis.cell(point)
            found = [trial for trial in self.course.trials.stored(cell) if trial.folder not in self._counted]
            if own_day_only:
                found = [trial for trial in found if trial.stored and trial.stored.result.as_of == cell.as_of]
        if point in (0, len(self.tally) - 1):  # One old failure must not bar an end for good.
            found = [trial for trial in found if trial.outcome != "skip"]
        if not own_day_only:
            self._recalled.add(point)
        for trial in found:
            self._count(point, trial)
        return bool(found)

    def _probe(self, step: NextRun) -> None:
        point, progress, trials = self.flip(step.point), self.course.progress, self.course.trials
        again = f", run {len(self.seen[point]) + 1} there" * bool(self.seen[point])
        title = axes.short(self.axis.points[point]) + axes.purpose(step) + again
        coming = likely_next(self.tally, self.rules, step.point) if self.course.look_ahead else []
        ahead = [functools.partial(self.axis.cell, self.flip(number)) for number in coming]
        with progress.cell(f"run {len(trials.seconds) + 1}", title):
            try:
                cell = self.axis.cell(point)
            except ReproError as error:
                trial = Trial("error", str(error))
            else:
                trial = trials.run(cell, ahead)
            was_steady = not self.rules.intermittent and not self.tally.disagrees_with_itself
            self._count(point, trial)
            skipped = ", so it is skipped" * (trial.outcome == "skip")
            progress.note(f"{trial.verdict}{skipped}: {trial.reason}")
            if was_steady and self.tally.disagrees_with_itself:
                progress.note("It disagrees with an earlier run there: the bug is intermittent.")
            if step.purpose == "end" and decide(self.tally, self.rules) == step:
                tries = self.rules.bad_end_tries
                progress.note(f"The bad end gets up to {tries} runs, in case the bug does not always show.")
            self._show_outlook()

    def _count(self, point: int, trial: Trial) -> None:
        self.tally = self.tally.adding(self.flip(point), trial.outcome)
        self.seen[point].append(trial)
        self._counted.add(trial.folder)
        view = outlook(self.tally, self.rules)
        self.probes.append(
            Probe(
                point=self.axis.points[point],
                verdict=trial.verdict,
                result=trial.folder.name if trial.folder else None,
                reused=trial.reused,
                remaining=view.bad - view.good if view else len(self.tally) - 1,
            )
        )

    def _show_outlook(self) -> None:
        view, seconds = outlook(self.tally, self.rules), self.course.trials.seconds
        if view and seconds and isinstance(decide(self.tally, self.rules), NextRun):
            before, after = (self.axis.points[point] for point in self.boundary)
            runs = max(1, view.runs_left)
            pace = statistics.median(seconds[-_RECENT_RUNS:])
            self.course.progress.note(
                f"Left: {axes.counted(view.bad - view.good, self.axis.unit)} "
                f"after {axes.short(before)}, up to {axes.short(after)}; "
                f"about {axes.counted(runs, 'run')}, {axes.duration(runs * pace)}."
                + (f" The bug shows in about {view.rate:.0%} of runs." if view.rate else "")
            )


# What a bisection has established, in the axis's own names.


@dataclass(frozen=True)
class Side:
    point: str
    trials: list[Trial]

    @property
    def telling(self) -> Trial | None:
        """The trial that shows best how the point behaves."""
        order = ("bad", "good", "skip")
        return min(self.trials, key=lambda trial: order.index(trial.outcome), default=None)


@dataclass(frozen=True)
class SearchOutcome:
    status: Status
    before: Side
    after: Side
    """If it is inconclusive, these two only bound what is still likely."""
    candidates: list[str]
    confidence: float
    reason: str = ""
    """Why no single culprit is named."""
    change: Change | None = None
    rate: float | None = None
    skipped: list[Side] = field(default_factory=list)

    @classmethod
    def of(cls, walk: Walk) -> Self:
        standing, (before, after), names = walk.standing, walk.boundary, walk.axis.points
        sides = [Side(names[point], walk.seen[point]) for point in range(before, after + 1)]
        candidates = [side.point for side in sides[1:]]
        finding = cls(standing.status, sides[0], sides[-1], candidates, standing.confidence, rate=walk.rate)
        if standing.status == "inconclusive":
            return replace(finding, reason=_obstacle(walk))
        change = walk.axis.change(before, after)
        finding = replace(finding, change=change, skipped=sides[1:-1])
        if change.unsearched:
            reason = "The older end lies on a merged branch, and what the merge adds to it was not searched."
            return replace(
                finding, status="range", candidates=[*change.unsearched, *candidates], reason=reason
            )
        if finding.skipped:
            hiding = axes.counted(len(finding.skipped), walk.axis.unit)
            return replace(finding, reason=f"The boundary is hidden by {hiding} that had to be skipped.")
        return finding


def _obstacle(walk: Walk) -> str:
    if walk.conclusion is None:
        return "The search was stopped. Run the same command to go on."
    if walk.conclusion.obstacle == "out-of-runs":
        return (
            f"{axes.counted(walk.course.most_runs, 'run')} did not settle it. "
            "Run the same command to go on, or raise --max-runs."
        )
    if walk.conclusion.obstacle == "unsteady-point":
        return (
            "A point at the boundary keeps failing in other ways, so it cannot be confirmed. See its results."
        )
    good, bad = walk.flip(0), walk.flip(len(walk.tally) - 1)
    claims = [("good", good, "pass", walk.conclusion.obstacle == "good-end")]
    claims.append(("bad", bad, "reproduce", not walk.tally.bad[-1]))
    problems = [
        _not_as_claimed(end, Side(walk.axis.points[point], walk.seen[point]), verb)
        for end, point, verb, is_wrong in claims
        if is_wrong and walk.seen[point]
    ]
    if walk.tally.bad[0] and walk.tally.good[-1] and not walk.tally.bad[-1]:
        advice = "Swap --good and --bad."
    elif walk.conclusion.obstacle == "bad-end" and walk.tally.good[-1] and not walk.rules.intermittent:
        advice = "Choose another end or, if the bug is rare, pass --intermittent."
    else:
        advice = "Choose another end."
    return " ".join([*problems, advice])


def _not_as_claimed(end: str, side: Side, verb: str) -> str:
    seen = axes.verdicts(trial.verdict for trial in side.trials)
    point = axes.short(side.point)
    why = f" ({side.telling.reason})" if side.telling and side.telling.outcome == "skip" else ""
    return f"The {end} end, {point}, is not as claimed: it should {verb}, and gave {seen}{why}."
