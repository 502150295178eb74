"""Which cells a scenario's row of the matrix should have."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from harness.environment.commits.clones import Clone
from harness.environment.resolver import today
from harness.errors import ReproError, UsageError, suggest
from harness.night.record import Role
from harness.run.cell import Cell
from harness.run.latest import companions_of, engines_of, with_own_engine
from harness.run.services import Services
from harness.scenario.expectation import applicability_needs_lock, failing_ranges, why_not_applicable
from harness.scenario.format import Scenario
from harness.scenario.versions import OWN_ENGINE, Origin, Pin, Target, locate_repository


def repositories(
    given: Sequence[str], scenarios: Sequence[Scenario], services: Services
) -> dict[str, Origin]:
    """By engine: those of images/commits.toml, and then those of `--repo [NAME=]WHERE`."""
    engines = {pin.name for scenario in scenarios for pin in engines_of(scenario, services)}
    known = services.build_rules.repositories
    found = {name: locate_repository(known[name]) for name in engines.intersection(known)}
    for text in given:
        name, _, where = text.partition("=")
        if not where or "/" in name:
            if len(engines) != 1:
                raise UsageError("--repo: say whose repository it is. Write it as NAME=PATH_OR_URL.")
            name, where = min(engines), text
        if name not in engines:
            raise UsageError(f"--repo: no scenario's engine is {name!r}. {suggest(name, engines)}")
        found[name] = locate_repository(where)
        if found[name].folder:
            services.clones.open(found[name])  # A path that is no repository is the user's mistake.
    return found


def cannot_apply(cell: Cell) -> bool:
    """Whether that is certain with no lock."""
    versions = cell.target.versions
    needs_lock = applicability_needs_lock(cell.scenario, versions)
    return not needs_lock and why_not_applicable(cell.scenario, versions) is not None


class Targets:
    def __init__(self, services: Services, repositories: Mapping[str, Origin], *, tip: bool, fill: bool):
        self._services = services
        self._repositories = repositories if tip else {}
        self._tip, self._fill = tip, fill
        self._tips: dict[Target, Target | None] = {}
        self.notes: dict[str, None] = {}
        """What is not planned, and why. Each is said once."""

    def latest(self, blank: Cell) -> Cell:
        return with_own_engine(replace(blank, target=Target((OWN_ENGINE,))), self._services)

    def row(self, blank: Cell) -> list[tuple[Role, Cell]]:
        latest = self.latest(blank)
        row: list[tuple[Role, Cell]] = [("latest", latest)]
        for target in blank.scenario.document.versions.targets:
            day = (blank.environment.as_of or today()) if target.follows_latest else None
            cell = replace(blank, target=target, as_of=day)
            with suppress(ReproError):  # It is the cell's own error when it runs.
                cell = self._services.pin_latest(cell)
            row.append(("latest" if target.follows_latest else "listed", cell))
        if tip := self._at_tip(latest):
            row.append(("tip", tip))
        try:
            row += self._unlisted(blank, [cell.target for _, cell in row])
        except ReproError as error:
            self.notes[f"Only listed releases are planned. {error}"] = None
        unique: dict[object, tuple[Role, Cell]] = {}
        for role, cell in row:
            unique.setdefault((cell.target, cell.as_of), (role, cell))
        return list(unique.values())

    # The tip of the main branch

    def _at_tip(self, latest: Cell) -> Cell | None:
        engines = engines_of(latest.scenario, self._services)
        pin = next((pin for pin in engines if pin.name in self._repositories), None)
        if pin is None:
            for engine in engines[: self._tip]:
                self.notes[f"No tip of {engine.name} is run: its repository is not known. Pass --repo."] = (
                    None
                )
            return None
        rest = latest.target.without(*self._services.pairings.followers(pin.name))
        wanted = rest.with_pins(Pin(pin.name, None, pin.extras, self._repositories[pin.name]))
        if wanted not in self._tips:
            try:
                self._tips[wanted] = self._pin_tip(replace(latest, target=wanted))
            except ReproError as error:
                self._tips[wanted] = None
                self.notes[f"No tip of {pin.name} is run. {error}"] = None
        if (target := self._tips[wanted]) is None or cannot_apply(tip := replace(latest, target=target)):
            return None
        return tip

    def _pin_tip(self, cell: Cell) -> Target:
        pin = cell.target.unreleased
        assert pin and pin.origin
        origin = replace(pin.origin, revision=_tip_of(self._services.clones.open(pin.origin)))
        target = cell.target.with_pins(replace(pin, origin=origin))
        target = self._services.pin_latest(replace(cell, target=target)).target
        for release in target.releases.items():
            self._services.index.release(*release)
        return target

    # Releases that the scenario does not list

    def _unlisted(self, blank: Cell, planned: Sequence[Target]) -> Iterator[tuple[Role, Cell]]:
        """Both sides of each boundary, and then every release from the oldest of the row to its newest."""
        engines = engines_of(blank.scenario, self._services)
        if len(engines) != 1:
            return
        name = engines[0].name
        cells = [cell for cell in self._releases(blank, engines[0]) if not cannot_apply(cell)]
        sides = {
            cell.target
            for pair in itertools.pairwise(cells)
            if _expectation(pair[0]) != _expectation(pair[1])
            for cell in pair
        }
        taken = {target.releases[name] for target in planned if name in target.releases}
        span = [*taken, *(target.versions[name] for target in sides)]
        for cell in reversed(cells):
            if (version := cell.target.versions[name]) in taken:
                continue
            if cell.target in sides:
                yield "boundary", cell
            elif self._fill and span and min(span) < version < max(span):
                yield "between", cell

    def _releases(self, blank: Cell, engine: Pin) -> Iterator[Cell]:
        """Release candidates count only for a scenario that names one."""
        services, day = self._services, blank.environment.as_of
        held = companions_of(blank.scenario, services)
        listed = (target.versions.get(engine.name) for target in blank.scenario.document.versions.targets)
        has_candidates = any(version and version.is_prerelease for version in listed) or any(
            "rc" in specifier.version
            for item in failing_ranges(blank.scenario, blank.variant)
            for name, specifiers in item.specifiers
            for specifier in specifiers
            if name == engine.name
        )
        for release in services.index.releases(engine.name):
            if release.yanked or (release.version.is_prerelease and not has_candidates):
                continue
            if day and release.day and release.day > day:  # It did not exist on the scenario's own day.
                continue
            target = Target().with_pins(*held, Pin(engine.name, release.version, engine.extras))
            try:
                target = services.paired(target)
                for item in target.releases.items():
                    services.index.release(*item)
            except ReproError as error:
                if not cannot_apply(replace(blank, target=target)):
                    self.notes[f"{release} is not planned. {error}"] = None
                continue
            yield replace(blank, target=target)


def _tip_of(clone: Clone) -> str:
    try:
        return clone.commit("main")
    except UsageError:
        return clone.commit("HEAD")


def _expectation(cell: Cell) -> list[bool]:
    """It differs on the two sides of a boundary, also of one that has a condition on a dependency."""
    return [item.excludes(cell.target.versions) for item in failing_ranges(cell.scenario, cell.variant)]
