"""Turn scenarios and options into cells, and refuse bad input before anything is installed."""

import datetime
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from harness.environment.index.releases import Index
from harness.environment.patches import Diff
from harness.environment.request import name_of
from harness.errors import UsageError, suggest
from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.run.attendance import Attendance
from harness.run.cell import Cell
from harness.run.changes import changes_for, check_names
from harness.run.patching import lay_patch
from harness.run.services import Services
from harness.scenario.checks import check_confinable
from harness.scenario.format import Scenario
from harness.scenario.versions import Range, Target, split_requirements

# Expand a range in `--at` into the releases on the index.

_RANGE = re.compile(r"([\w.-]+(?:\[[\w.,-]*\])?)(?:[<>!~].*|==.*[*,].*)")


def expand_target(text: str, index: Index) -> list[Target]:
    """Give the targets that `text` stands for, oldest first: every combination, if it has several ranges."""
    try:
        words = split_requirements(text)
        if not words:
            raise ValueError("the target is empty. Write it as name==version.")
        return [Target.of_words(pins) for pins in itertools.product(*(_pins(word, index) for word in words))]
    except (ValueError, UsageError) as error:
        raise UsageError(f"--at: {error}") from None


def _pins(word: str, index: Index) -> list[str]:
    if not (match := _RANGE.fullmatch(word)):
        return [word]
    wanted = Range.parse(word)
    (name,) = wanted.names
    releases = [release for release in index.releases(name) if not release.yanked]
    if pins := [
        f"{match[1]}=={release.version}" for release in releases if wanted.matches({name: release.version})
    ]:
        return pins
    known = (
        f"Its releases go from {releases[0].version} to {releases[-1].version}."
        if releases
        else "All are yanked."
    )
    raise UsageError(f"No release of {name} matches {word}. {known}")


_CHOICES = {"backend": ("venv", "docker"), "image": ("built", "official")}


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
    expect: Verdict | None = None
    vars: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    diff: Diff | None = None
    attendance: Attendance | None = None
    confine: bool = False

    def __post_init__(self) -> None:
        for key, valid in _CHOICES.items():
            if (value := getattr(self, key)) not in (None, *valid):
                raise UsageError(f"There is no {key} {value!r}. Choose {' or '.join(valid)}.")
        if self.backend == "venv" and (self.image or self.base_image):
            raise UsageError(
                "--image and --base-image are for Docker. Leave them out, or pass --backend docker."
            )
        if self.image == "official" and (self.base_image or self.as_of):
            raise UsageError("An official image is used as it is. Leave out --base-image and --as-of.")
        if self.image == "official" and (self.diff or (self.attendance and self.attendance.debug)):
            raise UsageError(
                "An official image is used as it is. Pass --image built with --patch or --debug."
            )
        if self.confine and (self.backend == "docker" or self.image or self.base_image):
            raise UsageError(
                "--confine needs the venv backend. Leave out --backend, --image and --base-image."
            )
        if self.expect not in (None, *ABOUT_THE_ENGINE):
            raise UsageError(f"--expect: {suggest(str(self.expect), ABOUT_THE_ENGINE)}")


def select_cells(scenarios: Sequence[Scenario], selection: Selection, services: Services) -> list[Cell]:
    blanks = blank_cells(scenarios, selection, services)
    listed = [
        replace(blank, target=target)
        for blank in blanks
        for target in dict.fromkeys(_targets(blank.scenario, selection))
    ]
    cells: dict[tuple[object, ...], Cell] = {}
    for cell in take_shard(listed, *selection.shard):
        from_file = cell.target not in selection.at
        if selection.diff:
            cell = lay_patch(check_releases(cell, services, from_file=from_file), selection.diff, services)
        else:
            cell = check_before_run(cell, services, from_file=from_file)
        cells.setdefault((cell.scenario.folder, cell.target, cell.as_of), cell)
    return list(cells.values())


def blank_cells(
    scenarios: Sequence[Scenario], selection: Selection, services: Services, *, is_gate: bool = False
) -> list[Cell]:
    """One for each scenario, with all but its target. A gate passes over none that lacks the variant."""
    for scenario in scenarios if is_gate or selection.expect else ():
        having_variant([scenario], selection.variant)
    cells = []
    for scenario in having_variant(scenarios, selection.variant):
        if selection.attendance and scenario.document.slowdown:
            raise UsageError(f"{scenario.id} measures a slowdown. Leave out --debug and --hold.")
        variant, ruled_out = choose_variant(scenario, selection, services)
        changes = changes_for(scenario, variant, selection.vars, selection.env)
        cells.append(
            Cell(
                changes.applied_to(scenario, variant),
                variant,
                Target(),
                selection.as_of,
                selection.attempts,
                ruled_out,
                backend=selection.backend,
                image=selection.image,
                base_image=selection.base_image,
                no_confirm=selection.no_confirm,
                expect=selection.expect,
                changes=changes,
                attendance=selection.attendance,
                confine=selection.confine,
            )
        )
    check_names(selection.vars, [cell.scenario.variants[cell.variant] for cell in cells])
    return cells


def take_shard(cells: Sequence[Cell], number: int, total: int) -> list[Cell]:
    """One of `total` even parts, counted from 1.

    The parts are the same on every machine, and keep targets together.
    """
    order = sorted(range(len(cells)), key=lambda index: (str(cells[index].target), cells[index].scenario.id))
    part = order[(number - 1) * len(cells) // total : number * len(cells) // total]
    return [cells[index] for index in sorted(part)]


def check_before_run(cell: Cell, services: Services, *, from_file: bool) -> Cell:
    """Only bad input is raised. An index out of reach, or any fault, is the cell's own error when it runs."""
    try:
        return check_releases(cell, services, from_file=from_file)
    except UsageError:
        raise
    except Exception:
        return cell


def check_releases(cell: Cell, services: Services, *, from_file: bool = True) -> Cell:
    """Give the cell with `latest` pinned, or raise UsageError if it names a release that does not exist."""
    scenario = cell.scenario
    if cell.confine:  # Before a repository that the file names is fetched.
        check_confinable(scenario, cell.variant)
    key = "reported" if cell.target == scenario.document.versions.reported else "matrix"
    with _blaming(f"{scenario.file}: versions.{key}" if from_file else "--at"):
        cell = services.pin_latest(cell)
        needs_build = (pin := cell.target.unreleased) and pin.version is None
        if not needs_build and services.locks.stored(services.lock_request(cell)):
            return cell  # A lock vouches for its releases, with no network.
        for name, version in cell.target.releases.items():
            services.index.release(name, version)
    with _blaming(f"{scenario.file}: environment.add"):
        for text in cell.environment.add:
            _check_added(text, services)
    return cell


def _check_added(text: str, services: Services) -> None:
    requirement = Requirement(text)
    if requirement.marker is None:
        services.index.releases(name_of(text))
        for specifier in requirement.specifier:
            if specifier.operator == "==" and not specifier.version.endswith("*"):
                services.index.release(name_of(text), Version(specifier.version))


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


def choose_variant(scenario: Scenario, selection: Selection, services: Services) -> tuple[str, str | None]:
    """Give the first variant that the machine can hold, or else the one to show as skipped."""
    variant, ruled_out = _first_held(scenario, selection, services)
    if selection.confine:
        check_confinable(scenario, variant)
    return variant, ruled_out


def _first_held(scenario: Scenario, selection: Selection, services: Services) -> tuple[str, str | None]:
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
        (name for name in allowed if services.machine.why_not_held(hardware[name]) is None), allowed[0]
    ), None
