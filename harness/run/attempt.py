"""One attempt: set up the sandbox, run the steps in it, and have the evidence judged."""

import itertools
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import emulator
from harness.errors import ReproError, SetupError
from harness.files import owned_folder
from harness.judge.attempt import judge
from harness.judge.evidence import Evidence, Fault
from harness.judge.slowdown import judge_rounds, measured
from harness.judge.verdicts import Judgement
from harness.patience import patience
from harness.run.cell import Cell
from harness.run.follow import Recorder, follow
from harness.run.hub_names import lay_out_hub
from harness.run.materials import Materials
from harness.run.placement import Placement, place
from harness.run.services import Services
from harness.run.variables import cell_variables, driver_steps
from harness.run.warm_start import WarmStart
from harness.sandbox.job import Job, Runtime
from harness.scenario.expressions.data import ExpressionError
from harness.scenario.format import Slowdown
from harness.scenario.plan import Plan

_LONGEST_TEMPORARY_ROOT = 12  # Engines put Unix sockets deep under TMPDIR, and such a path ends at 107 bytes.


@dataclass(frozen=True)
class ReadyCell:
    """A cell that is ready to run."""

    cell: Cell
    materials: Materials
    runtime: Runtime
    warm_start: WarmStart | None = None


def judge_attempt(
    ready: ReadyCell, baseline: ReadyCell | None, services: Services, keep: Callable[[Evidence], None]
) -> Judgement:
    """`keep` is given the evidence first, so that a fault in judging leaves the logs to look at."""
    if (slowdown := ready.cell.scenario.document.slowdown) and baseline:
        return _compare(slowdown, ready, baseline, services, keep)
    with _run_steps(ready, services) as evidence, patience(check=services.clock.check):
        keep(evidence)
        return judge(ready.cell.scenario, evidence)


@contextmanager
def _run_steps(ready: ReadyCell, services: Services) -> Iterator[Evidence]:
    """Run them once, in a fresh sandbox. The evidence's logs last as long as the context."""
    with open_workspace(ready.cell, ready.materials, ready.runtime, services) as workspace:
        job, plan, symptom = workspace.job, workspace.plan, ready.cell.scenario.document.symptom
        if ready.warm_start:
            ready.warm_start.lay_out(job.home)
        with ready.runtime.start(job) as driver:
            evidence = follow(
                driver, job, plan, Recorder(plan, job), symptom, services.progress, services.clock
            )
        if ready.warm_start:
            ready.warm_start.collect(job.home)
        # Nobody saw when a device broke, so nothing but a pass can be trusted.
        broken = [
            Fault(message=f"After the cell, {fault}. Have it mended.", time=0, log_sizes={}, certain=False)
            for fault in services.leases.faults(job.devices)
        ]
        yield evidence.model_copy(update={"faults": [*evidence.faults, *broken]})


@dataclass(frozen=True)
class Workspace:
    job: Job
    plan: Plan
    variables: dict[str, str]
    """What every step starts from."""
    device_numbers: list[int]


@contextmanager
def open_workspace(
    cell: Cell, materials: Materials, runtime: Runtime, services: Services
) -> Iterator[Workspace]:
    """Set a cell up for one run of the driver: its leases, its folders, its ports and its plan."""
    network, versions = bool(cell.environment.network), materials.lock.versions
    on_host_network = network or runtime.isolation_warning is not None
    with ExitStack() as stack:
        stack.enter_context(
            services.leases.host(alone=on_host_network or bool(cell.scenario.document.slowdown))
        )
        devices = stack.enter_context(services.leases.devices(cell.hardware))
        needed = services.recipes.memory_gb(versions, cell.device) * cell.hardware.count
        stack.enter_context(services.leases.memory(cell.environment.memory_gb or needed))
        job = Job(
            folder=stack.enter_context(owned_folder(services.scratch, "cell-")),
            temporary=stack.enter_context(owned_folder(_temporary_root(), "repro-")),
            read_only=[*materials.folders, *([emulator.toolkit()] if cell.hardware.emulated else [])],
            network=network,
            devices=devices,
        )
        shutil.copytree(materials.snapshot, job.scratch, symlinks=True)
        with ExitStack() as reservations:
            ports = _free_ports(reservations) if on_host_network else itertools.count(8000)
            plan = materials.plan(cell, ports, lambda path: _shell_safe(path, job.temporary))
        lay_out_hub(plan.hub, job.home)
        numbers = runtime.device_numbers(devices) or list(range(cell.hardware.count))
        variables = {
            **cell_variables(job, cell.hardware, numbers, runtime.variables(devices)),
            **services.recipes.variables(versions, cell.device),
        }
        job = replace(job, steps=driver_steps(plan, variables, cell.hardware, numbers))
        yield Workspace(job, plan, variables, numbers)


def _temporary_root() -> Path:
    chosen = tempfile.gettempdir()
    fits = len(chosen) <= _LONGEST_TEMPORARY_ROOT and shlex.quote(chosen) == chosen
    return Path(chosen if fits else "/tmp").resolve()


def _free_ports(reservations: ExitStack) -> Iterator[int]:
    while True:
        listener = reservations.enter_context(socket.socket())  # Held, so that no port comes twice.
        listener.bind(("", 0))
        yield listener.getsockname()[1]


def _shell_safe(path: Path, aliases: Path) -> str:
    """Spell a path as one word to the shell, and the same word in JSON: through a link if need be."""
    if shlex.quote(str(path)) == str(path):
        return str(path)
    for number in itertools.count():
        alias = aliases / f"path-{number}"
        if not alias.is_symlink():
            alias.symlink_to(path)
        if alias.readlink() == path:
            break
    return str(alias)


def open_baseline(
    slowdown: Slowdown, target: ReadyCell, placed: Placement, services: Services, stack: ExitStack
) -> ReadyCell:
    """A day that moves the target's dependencies leaves the baseline's alone."""
    cell = replace(target.cell, target=slowdown.baseline, as_of=None, backend=placed.backend)
    if placed.backend == "docker":  # An official image and one of ours may differ in speed.
        cell = replace(cell, image="official" if placed.official else "built")
    try:
        placement = place(cell, services)
        materials = Materials(cell, placement.lock, target.materials.snapshot, services, stack)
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
                _run_steps(side, services) as evidence,
                patience(check=services.clock.check),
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
