"""Turn scenarios and options into cells, and refuse bad input before anything is installed."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from harness.environment.request import name_of
from harness.errors import UsageError, suggest
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.scenario import Scenario
from harness.versions import Target


@dataclass(frozen=True)
class Selection:
    at: Sequence[Target] = ()
    matrix: bool = False
    variant: str | None = None
    hardware: str | None = None
    as_of: datetime.date | None = None
    attempts: int | None = None
    backend: Literal["venv", "docker"] | None = None
    image: Literal["built", "official"] | None = None
    base_image: str | None = None
    shard: tuple[int, int] = (1, 1)
    no_confirm: bool = False

    def __post_init__(self) -> None:
        if self.backend == "venv" and (self.image or self.base_image):
            raise UsageError(
                "--image and --base-image are for Docker. Leave them out, or pass --backend docker."
            )
        if self.image == "official" and (self.base_image or self.as_of):
            raise UsageError("An official image is used as it is. Leave out --base-image and --as-of.")


def select_cells(scenarios: Sequence[Scenario], selection: Selection, bench: Bench) -> list[Cell]:
    listed = []
    for scenario in having_variant(scenarios, selection.variant):
        variant, ruled_out = choose_variant(scenario, selection, bench)
        for target in dict.fromkeys(_targets(scenario, selection)):
            cell = Cell(scenario, variant, target, selection.as_of, selection.attempts, ruled_out)
            listed.append(
                replace(
                    cell,
                    backend=selection.backend,
                    image=selection.image,
                    base_image=selection.base_image,
                    no_confirm=selection.no_confirm,
                )
            )
    cells: dict[tuple[object, ...], Cell] = {}
    for cell in take_shard(listed, *selection.shard):
        cell = check_before_run(cell, bench, from_file=cell.target not in selection.at)
        cells.setdefault((cell.scenario.folder, cell.target, cell.as_of), cell)
    return list(cells.values())


def take_shard(cells: Sequence[Cell], number: int, total: int) -> list[Cell]:
    """One of `total` even parts, counted from 1.

    The parts are the same on every machine, and keep targets together.
    """
    order = sorted(range(len(cells)), key=lambda index: (str(cells[index].target), cells[index].scenario.id))
    part = order[(number - 1) * len(cells) // total : number * len(cells) // total]
    return [cells[index] for index in sorted(part)]


def check_before_run(cell: Cell, bench: Bench, *, from_file: bool) -> Cell:
    """Only bad input is raised. An index out of reach, or any fault, is the cell's own error when it runs."""
    try:
        return check_releases(cell, bench, from_file=from_file)
    except UsageError:
        raise
    except Exception:
        return cell


def check_releases(cell: Cell, bench: Bench, *, from_file: bool = True) -> Cell:
    """Give the cell with `latest` pinned, or raise UsageError if it names a release that does not exist."""
    scenario = cell.scenario
    key = "reported" if cell.target == scenario.document.versions.reported else "matrix"
    with _blaming(f"{scenario.file}: versions.{key}" if from_file else "--at"):
        cell = bench.pin_latest(cell)
        needs_build = (pin := cell.target.unreleased) and pin.version is None
        if not needs_build and bench.locks.stored(bench.lock_request(cell)):
            return cell  # A lock vouches for its releases, with no network.
        for name, version in cell.target.releases.items():
            bench.index.release(name, version)
    with _blaming(f"{scenario.file}: environment.add"):
        for text in cell.environment.add:
            _check_added(text, bench)
    return cell


def _check_added(text: str, bench: Bench) -> None:
    requirement = Requirement(text)
    if requirement.marker is None:
        bench.index.releases(name_of(text))
        for specifier in requirement.specifier:
            if specifier.operator == "==" and not specifier.version.endswith("*"):
                bench.index.release(name_of(text), Version(specifier.version))


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error


def _targets(scenario: Scenario, selection: Selection) -> list[Target]:
    listed = scenario.document.versions.targets
    return [*listed, *selection.at] if selection.matrix else list(selection.at) or listed[:1]


def having_variant(scenarios: Sequence[Scenario], variant: str | None) -> Sequence[Scenario]:
    having = [scenario for scenario in scenarios if variant is None or variant in scenario.variants]
    if variant is not None and not having:
        where = f"{scenarios[0].file} has no" if len(scenarios) == 1 else "No scenario has a"
        names = {name for scenario in scenarios for name in scenario.variants}
        raise UsageError(f"--variant: {where} variant {variant!r}. {suggest(variant, names)}")
    return having


def choose_variant(scenario: Scenario, selection: Selection, bench: Bench) -> tuple[str, str | None]:
    """Give the first variant that the machine can hold, or else the one to show as skipped."""
    named = [selection.variant] if selection.variant else list(scenario.variants)
    hardware = {name: scenario.variants[name].hardware for name in named}
    allowed = [
        name
        for name in named
        if selection.hardware is None
        or (hardware[name].needs_devices and hardware[name].kind == selection.hardware)
    ]
    if not allowed:
        return named[
            0
        ], f"--hardware {selection.hardware} takes real devices only, and no such variant was chosen."
    return next(
        (name for name in allowed if bench.machine.why_not_held(hardware[name]) is None), allowed[0]
    ), None
