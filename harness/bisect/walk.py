"""Drive the search along one axis: ask it for a point, get a trial there, and tell it what came."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from harness.bisect import wording
from harness.bisect.axis import Axis
from harness.bisect.search import Conclusion, Rules, Step, decide, give_up, likely_next, outlook
from harness.bisect.tally import Tally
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
        while isinstance(step := self._next(), Step):
            if self._recall(self.flip(step.point)):
                continue
            if len(self.course.trials.seconds) >= self.course.most_runs:
                step = give_up(self.tally, self.rules, "out-of-runs")
                break
            self._probe(step)
        self.conclusion = step
        return step

    def _next(self) -> Step | Conclusion:
        """One failure in an earlier search must not hide the boundary for good, so it gets a second run."""
        step = decide(self.tally, self.rules)
        if isinstance(step, Conclusion) and step.status == "range":
            for number in range(step.good + 1, step.bad):
                if [trial.reused for trial in self.seen[self.flip(number)]] == [True]:
                    return Step(number, "narrow")
        return step

    def _recall_all(self) -> None:
        targets = self.course.trials.targets
        for point in range(len(self.tally)):
            if self.axis.may_have_run(point, targets):
                self._recall(point, own_day_only=True)
        if self.probes:
            self.course.progress.note(f"Stored results give {wording.counted(len(self.probes), 'run')}.")
        if self.rules.intermittent or self.tally.disagrees_with_itself or len(self.tally.boundaries) < 2:
            return
        pairs = sorted(sorted(map(self.flip, pair)) for pair in self.tally.boundaries)
        names = self.axis.points
        self.course.warn(wording.several_boundaries([(names[one], names[other]) for one, other in pairs]))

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

    def _probe(self, step: Step) -> None:
        point, progress, trials = self.flip(step.point), self.course.progress, self.course.trials
        again = f", run {len(self.seen[point]) + 1} there" * bool(self.seen[point])
        title = wording.short(self.axis.points[point]) + wording.purpose(step) + again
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
        if view and seconds and isinstance(decide(self.tally, self.rules), Step):
            before, after = (self.axis.points[point] for point in self.boundary)
            runs = max(1, view.runs_left)
            pace = statistics.median(seconds[-_RECENT_RUNS:])
            self.course.progress.note(
                f"Left: {wording.counted(view.bad - view.good, self.axis.unit)} "
                f"after {wording.short(before)}, up to {wording.short(after)}; "
                f"about {wording.counted(runs, 'run')}, {wording.duration(runs * pace)}."
                + (f" The bug shows in about {view.rate:.0%} of runs." if view.rate else "")
            )
