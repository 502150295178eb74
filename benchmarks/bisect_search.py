"""The search of `repro bisect` beside plain binary search, on seeded simulated histories.

python benchmarks/bisect_search.py [--histories N] [--commits N]
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from harness.bisect.search import NextRun, Outcome, Rules, Tally, decide

MOST_RUNS = 1000  # The command's own default.
CASES = [(1.0, 0.0), (1.0, 0.1), (0.7, 0.1), (0.3, 0.1), (0.1, 0.1)]


class History:
    """Commit 0 is good, the last is bad, and both can be built."""

    def __init__(self, seed: int, commits: int, rate: float, unbuildable: float) -> None:
        self._random = random.Random(seed)
        self._rate = rate
        self.commits = commits
        self.culprit = self._random.randrange(1, commits)
        self.unbuildable = {point for point in range(1, commits - 1) if self._random.random() < unbuildable}

    def run(self, point: int) -> Outcome:
        if point in self.unbuildable:
            return "skip"
        return "bad" if point >= self.culprit and self._random.random() < self._rate else "good"


@dataclass(frozen=True)
class Trial:
    answer: range | None
    runs: int
    narrowing: int
    """The runs that were neither skips nor confirmations."""


def search(history: History, rules: Rules) -> Trial:
    tally, narrowing = Tally.empty(history.commits), 0
    for runs in range(MOST_RUNS + 1):
        step = decide(tally, rules)
        if not isinstance(step, NextRun):
            answer = None if step.status == "inconclusive" else range(step.good + 1, step.bad + 1)
            return Trial(answer, runs, narrowing)
        outcome = history.run(step.point)
        narrowing += outcome != "skip" and step.purpose != "confirm"
        tally = tally.adding(step.point, outcome)
    return Trial(None, MOST_RUNS, narrowing)


def binary_search(history: History) -> Trial:
    """As git does it: the ends are trusted, each commit runs once, and unbuildable ones are skipped."""
    good, bad, runs, skipped = 0, history.commits - 1, 0, set()
    while left := [point for point in range(good + 1, bad) if point not in skipped]:
        point = left[len(left) // 2]
        outcome, runs = history.run(point), runs + 1
        if outcome == "skip":
            skipped.add(point)
        else:
            good, bad = (good, point) if outcome == "bad" else (point, bad)
    return Trial(range(good + 1, bad + 1), runs, runs - len(skipped))


METHODS: dict[str, Callable[[History], Trial]] = {
    "binary search": binary_search,
    "ours, not told": lambda history: search(history, Rules()),
    "ours, with --confidence 0.95": lambda history: search(history, Rules(confirms="if-unsure")),
    "ours, with `attempts`": lambda history: search(history, Rules(intermittent=True)),
}


def measure(method: str, rate: float, unbuildable: float, histories: int, commits: int) -> str:
    made = [History(seed, commits, rate, unbuildable) for seed in range(histories)]
    trials = [METHODS[method](history) for history in made]
    right = sum(history.culprit in (trial.answer or ()) for history, trial in zip(made, trials, strict=True))
    unanswered = sum(trial.answer is None for trial in trials)
    runs = sorted(trial.runs for trial in trials)
    columns = [
        f"{rate:.0%}",
        f"{unbuildable:.0%}",
        method,
        *(f"{count / histories:.1%}" for count in (right, histories - right - unanswered, unanswered)),
        f"{statistics.median(runs):g}",
        str(runs[math.ceil(0.95 * histories) - 1]),
        str(max(trial.narrowing for trial in trials)) if rate == 1 else "",
    ]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--commits", type=int, default=1000)
    options = parser.parse_args()
    print(
        "| Bug shows | Unbuildable | Search | Holds the culprit | Wrong | Inconclusive "
        "| Median runs | 95th percentile | Most runs, skips and confirmations aside |"
    )
    print("|---" * 9 + "|")
    for rate, unbuildable in CASES:
        for method in list(METHODS)[: 3 if rate == 1 else None]:
            print(measure(method, rate, unbuildable, options.histories, options.commits), flush=True)


if __name__ == "__main__":
    main()
