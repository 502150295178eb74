"""`--at latest`: each scenario's own engine at its newest release."""

from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from harness.environment.index.releases import Index
from harness.environment.resolver import today
from harness.errors import ReproError
from harness.run.cell import Cell
from harness.run.services import Services
from harness.scenario.expectation import subjects
from harness.scenario.format import Scenario
from harness.scenario.versions import OWN_ENGINE, Pin, Target


def engines_of(scenario: Scenario, services: Services) -> list[Pin]:
    """The pins of the reported target that the scenario is about. A plugin's engine only follows it.

    Among packages that `images/` does not know, they are those that move in the matrix, or else all.
    """
    pins = _own_pins(scenario, services)
    known = {
        *(name for recipe in services.recipes.all for name in recipe.serve),
        *(pairing.leader for pairing in services.pairings.all),
        *(rule.package for rule in services.build_rules.all),
        *services.build_rules.repositories,
    }
    targets = scenario.document.versions.targets
    moving = [pin for pin in pins if any(pin not in target.pins for target in targets)]
    return [pin for pin in pins if pin.name in known] or moving or pins


def companions_of(scenario: Scenario, services: Services) -> list[Pin]:
    """The other packages that all its targets pin, and that no pairing moves."""
    engines = engines_of(scenario, services)
    return [pin for pin in _own_pins(scenario, services) if pin not in engines]


def _own_pins(scenario: Scenario, services: Services) -> list[Pin]:
    reported = scenario.document.versions.targets[0]
    names = subjects(scenario) or set(reported.names)
    followers = {follower for name in names for follower in services.pairings.followers(name)}
    return [pin for pin in reported.pins if pin.name in names - followers - {""}]


def with_own_engine(cell: Cell, services: Services) -> Cell:
    """Put the scenario's engine in place of a bare `latest`. Other pins of the target stay.

    If the index cannot say, the engine is left as `NAME==latest`, and the cell meets that error in its turn.
    """
    if OWN_ENGINE not in cell.target.pins:
        return cell
    held = [pin for pin in cell.target.pins if pin != OWN_ENGINE]
    engines = engines_of(cell.scenario, services)
    wanted = Target().with_pins(*(Pin(pin.name, None, pin.extras) for pin in engines), *held)
    # The scenario's own day goes with its own releases. The newest one may not even resolve on that day.
    cell = replace(cell, target=wanted, as_of=cell.as_of or (today() if wanted.pins else None))
    with suppress(ReproError):
        newest = (Pin(pin.name, newest_release(pin, services.index), pin.extras) for pin in engines)
        cell = replace(cell, target=services.paired(wanted.with_pins(*newest, *held)))
    return with_companions(cell, services)


def with_companions(cell: Cell, services: Services) -> Cell:
    """Add the reported target's other packages, but for those that the engine now chooses for itself."""
    lacking = [pin for pin in companions_of(cell.scenario, services) if pin.name not in cell.target.names]
    if lacking and not cell.target.follows_latest:
        with suppress(ReproError):
            installed = services.lock(services.pin_latest(cell)).versions
            lacking = [pin for pin in lacking if pin.name not in installed]
    return replace(cell, target=cell.target.with_pins(*lacking))


def newest_release(reported: Pin, index: Index) -> Version:
    """A plugin may have only release candidates for months, and the report may be about one of them."""
    version = index.latest(reported.name).version
    if reported.version and version < reported.version:
        return max(release.version for release in index.releases(reported.name) if not release.yanked)
    return version
