"""One attempt: set up the sandbox, run the steps in it, and have the evidence judged."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.errors import ReproError, SetupError
from harness.judge.attempt import judge
from harness.judge.evidence import Evidence, Fault
from harness.judge.slowdown import judge_rounds, measured
from harness.judge.verdicts import Judgement
from harness.patience import patience
from harness.run.attendance import Visit, attend
from harness.run.cell import Cell
from harness.run.follow import Recorder, follow
from harness.run.hosts import open_hosts
from harness.run.materials import Materials
from harness.run.placement import Placement, baseline_of, place
from harness.run.services import Services
from harness.run.warm_start import WarmStart
from harness.sandbox.job import Runtime
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.format import Slowdown


@dataclass(frozen=True)
class ReadyCell:
    """A cell that is ready to run."""

    cell: Cell
    materials: Materials
    runtime: Runtime
    warm_start: WarmStart | None = None
    visit: Visit | None = None


def judge_attempt(
    ready: ReadyCell, baseline: ReadyCell | None, services: Services, keep: Callable[[Evidence], None]
) -> Judgement:
    """`keep` is given the evidence first, so that a fault in judging leaves the logs to look at."""
    if (slowdown := ready.cell.scenario.document.slowdown) and baseline:
        return _compare(slowdown, ready, baseline, services, keep)
    with _run_steps(ready, services) as (evidence, hold):
        with patience(check=services.clock.check):
            keep(evidence)
            judgement = judge(ready.cell.scenario, evidence)
        hold(judgement)
        return judgement


@contextmanager
def _run_steps(
    ready: ReadyCell, services: Services
) -> Iterator[tuple[Evidence, Callable[[Judgement], None]]]:
    """Run them once, in a fresh sandbox. The evidence's logs last as long as the context.

    With the evidence comes what opens the shell of `--hold`, if the judgement calls for it.
    """
    with open_hosts(ready.cell, ready.materials, ready.runtime, services) as hosts, ExitStack() as running:
        workspace = hosts.first.workspace
        job, plan, symptom = workspace.job, workspace.plan, ready.cell.scenario.document.symptom
        if ready.warm_start:
            ready.warm_start.lay_out(job.home)
        recorder = Recorder(plan, job)
        if ready.visit:
            attended = attend(ready.visit, workspace, ready.cell.hardware, ready.runtime.start, recorder)
            driver, hold = running.enter_context(attended)
        else:
            started = hosts.start() if hosts.others else ready.runtime.start(job)
            driver, hold = running.enter_context(started), lambda _: None
        evidence = follow(driver, job, plan, recorder, symptom, services.progress, services.clock)
        if not ready.visit:
            running.close()
        if ready.warm_start:
            ready.warm_start.collect(job.home)
        # Nobody saw when these began, so nothing but a pass can be trusted.
        broken = [Fault(message=text, time=0, log_sizes={}, certain=False) for text in hosts.troubles()]
        yield evidence.model_copy(update={"faults": [*evidence.faults, *broken]}), hold


def open_baseline(
    slowdown: Slowdown, target: ReadyCell, placed: Placement, services: Services, stack: ExitStack
) -> ReadyCell:
    cell = baseline_of(target.cell, slowdown.baseline, placed.backend, official=bool(placed.official))
    try:
        placement = place(cell, services)
        materials = Materials(
            cell, placement.lock, target.materials.snapshot, services, stack, target.materials.hidden
        )
        return ReadyCell(cell, materials, stack.enter_context(placement.open()))
    except ReproError as error:
        raise SetupError(f"The baseline {slowdown.baseline} cannot be set up. {error}") from error


def _compare(
    slowdown: Slowdown,
    target: ReadyCell,
    baseline: ReadyCell,
    services: Services,
    keep: Callable[[Evidence], None],
) -> Judgement:
    """Run a slowdown's steps on the target and on its baseline in turn, until the difference is clear.

    `keep` is last called with the evidence of the run that failed, or else of the target's last one.
    """
    values: list[float] = []
    baseline_values: list[float] = []
    while True:
        # Each goes first in turn, so that a machine that warms up or slows down favours neither.
        number = len(values) + 1
        for side in (target, baseline) if number % 2 else (baseline, target):
            services.progress.note(f"Round {number}: {side.cell.target}")
            with (
                _run_steps(side, services) as (evidence, _),
                patience(check=services.clock.check),
            ):
                judgement = _measure(slowdown, side, evidence, values if side is target else baseline_values)
                if side is target or judgement.verdict != "passed":
                    keep(evidence)
            if judgement.verdict != "passed":
                return judgement if side is target else _blame_baseline(slowdown, judgement)
            if side is target:
                success = judgement.checks
        if decided := judge_rounds(
            slowdown, values, baseline_values, emulated=services.is_emulated(target.cell)
        ):
            return decided.model_copy(update={"checks": [*decided.checks, *success]})


def _measure(slowdown: Slowdown, side: ReadyCell, evidence: Evidence, values: list[float]) -> Judgement:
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
