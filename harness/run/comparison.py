"""Run a slowdown's steps on the target and on its baseline in turn, until the difference is clear."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from harness.backends import Runtime
from harness.errors import ReproError, SetupError
from harness.evidence import Evidence
from harness.expressions import ExpressionError, patience
from harness.judge import Judgement, judge
from harness.judge.slowdown import judge_rounds, measured
from harness.run.attempt import run_attempt
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.materials import Materials
from harness.run.placement import Placement, place
from harness.scenario.format import Slowdown


@dataclass(frozen=True)
class Side:
    """A cell that is ready to run."""

    cell: Cell
    materials: Materials
    runtime: Runtime


def open_baseline(
    slowdown: Slowdown, target: Side, placed: Placement, bench: Bench, stack: ExitStack
) -> Side:
    """A day that moves the target's dependencies leaves the baseline's alone."""
    cell = replace(target.cell, target=slowdown.baseline, as_of=None, backend=placed.backend)
    if placed.backend == "docker":  # An official image and one of ours may differ in speed.
        cell = replace(cell, image="official" if placed.official else "built")
    try:
        placement = place(cell, bench)
        materials = Materials(cell, placement.lock, target.materials.snapshot, bench, stack)
        return Side(cell, materials, stack.enter_context(placement.open()))
    except ReproError as error:
        raise SetupError(f"The baseline {slowdown.baseline} cannot be set up. {error}") from error


def compare(
    slowdown: Slowdown, target: Side, baseline: Side, bench: Bench, keep: Callable[[Evidence], None]
) -> Judgement:
    """`keep` is last called with the evidence of the run that failed, or else of the target's last one."""
    values: list[float] = []
    baseline_values: list[float] = []
    while True:
        # Each goes first in turn, so that a machine that warms up or slows down favours neither.
        number = len(values) + 1
        for side in (target, baseline) if number % 2 else (baseline, target):
            bench.progress.note(f"Round {number}: {side.cell.target}")
            with (
                run_attempt(side.cell, side.materials, side.runtime, bench) as evidence,
                patience(check=bench.clock.check),
            ):
                judgement = _measure(slowdown, side, evidence, values if side is target else baseline_values)
                if side is target or judgement.verdict != "passed":
                    keep(evidence)
            if judgement.verdict != "passed":
                return judgement if side is target else _blame_baseline(slowdown, judgement)
            if side is target:
                success = judgement.checks
        if decided := judge_rounds(slowdown, values, baseline_values, emulated=target.cell.hardware.emulated):
            return decided.model_copy(update={"checks": [*decided.checks, *success]})


def _measure(slowdown: Slowdown, side: Side, evidence: Evidence, values: list[float]) -> Judgement:
    """Only a run that passed is measured: one that fails may well be quick."""
    judgement = judge(side.cell.scenario, evidence)
    try:
        if judgement.verdict == "passed":
            values.append(measured(slowdown, evidence))
    except ExpressionError as error:
        return Judgement(verdict="error", reason=f"slowdown.measure: {error}. Mend the scenario.")
    return judgement


def _blame_baseline(slowdown: Slowdown, judgement: Judgement) -> Judgement:
    reason = f"The baseline {slowdown.baseline} failed, and the logs are its own. {judgement.reason}"
    return Judgement(verdict="error", reason=reason, sighting=judgement.sighting)
