"""Tell a change in a measured number from noise. docs/slowdowns.md gives the method."""

import math
import statistics
from collections.abc import Sequence

from harness.judge.evidence import Evidence
from harness.judge.fields import expression_names
from harness.judge.verdicts import Check, Comparison, Judgement
from harness.patience import OutOfPatience, patience
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.format import Slowdown

# After so many rounds the interval is looked at, with Student's t for 99% on both sides.
_LOOKS = {5: 4.604, 10: 3.250, 20: 2.861}
_EMULATED = " The device is emulated: this is the host's CPU, and says nothing about a device's speed."


def measured(slowdown: Slowdown, evidence: Evidence) -> float:
    """Raises ExpressionError unless the measure is a number that has a ratio to others."""
    try:
        with patience():
            value = slowdown.measure.value(expression_names(evidence, [slowdown.measure]))
    except OutOfPatience as error:
        raise ExpressionError(str(error)) from None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e300:
        raise ExpressionError(f"{slowdown.measure.source} is {value!r:.80}, not a number above 0")
    return float(value)


def judge_rounds(
    slowdown: Slowdown, values: Sequence[float], baseline_values: Sequence[float], *, emulated: bool
) -> Judgement | None:
    """None if more rounds are needed."""
    rounds = len(values)
    if rounds not in _LOOKS:
        return None
    changes = [
        math.log(ours) - math.log(theirs) for ours, theirs in zip(values, baseline_values, strict=True)
    ]
    mean, margin = statistics.fmean(changes), _LOOKS[rounds] * statistics.stdev(changes) / math.sqrt(rounds)
    worse = 1 if slowdown.better == "lower" else -1
    worsening, limit = worse * mean, worse * math.log1p(worse * slowdown.tolerance)
    holds = None if abs(worsening - limit) <= margin else worsening > limit
    if holds is None and rounds < max(_LOOKS):
        return None
    ratio, low, high = (math.exp(min(change, 700)) for change in (mean, mean - margin, mean + margin))
    comparison = Comparison(
        baseline=str(slowdown.baseline),
        values=[*values],
        baseline_values=[*baseline_values],
        ratio=ratio,
        interval=(low, high),
    )
    reason = (
        f"{slowdown.measure.source} is {ratio:.3g} times that of {slowdown.baseline} "
        f"(99% interval {low:.3g} to {high:.3g}, {rounds} rounds), "
    ) + {
        True: f"which is worse by more than {slowdown.tolerance * 100:g}%.",
        False: f"which is not worse by more than {slowdown.tolerance * 100:g}%.",
        None: "which is too noisy, or too near the tolerance, to tell. Use a longer load or a quieter host.",
    }[holds]
    seen = {
        "slowdown.ratio": ratio,
        "slowdown.median": statistics.median(values),
        "slowdown.baseline_median": statistics.median(baseline_values),
    }
    check = Check(
        part="symptom",
        text=str(slowdown),
        holds=holds,
        seen=[(path, f"{value:.6g}") for path, value in seen.items()],
    )
    return Judgement(
        verdict="error" if holds is None else "reproduced" if holds else "passed",
        reason=reason + _EMULATED * emulated,
        checks=[check],
        comparison=comparison,
    )
