"""What a bisection has established, in the axis's own names."""

from dataclasses import dataclass, field, replace
from typing import Self

from harness.bisect import wording
from harness.bisect.axis import Change
from harness.bisect.search import Status
from harness.bisect.trials import Trial
from harness.bisect.walk import Walk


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
class Finding:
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
            hiding = wording.counted(len(finding.skipped), walk.axis.unit)
            return replace(finding, reason=f"The boundary is hidden by {hiding} that had to be skipped.")
        return finding


def _obstacle(walk: Walk) -> str:
    if walk.conclusion is None:
        return "The search was stopped. Run the same command to go on."
    if walk.conclusion.obstacle == "out-of-runs":
        return (
            f"{wording.counted(walk.course.most_runs, 'run')} did not settle it. "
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
    seen = wording.verdicts(trial.verdict for trial in side.trials)
    point = wording.short(side.point)
    why = f" ({side.telling.reason})" if side.telling and side.telling.outcome == "skip" else ""
    return f"The {end} end, {point}, is not as claimed: it should {verb}, and gave {seen}{why}."
