"""What a scenario's `versions` say about a set of installed packages."""

from collections.abc import Mapping
from typing import Literal

from packaging.version import Version

from harness.scenario.format import Scenario
from harness.scenario.versions import Range, any_matches

Expected = Literal["reproduced", "passed", "other-failure"]


def why_not_applicable(scenario: Scenario, versions: Mapping[str, Version]) -> str | None:
    """Say why the scenario does not apply where `versions` are installed, if it does not."""
    applies = scenario.document.versions.applies
    if applies is not None and not any_matches(applies, versions):
        return f"The scenario applies to {' or '.join(map(str, applies)) or 'nothing'} only."
    if absent := sorted(subjects(scenario) - set(versions)):
        return f"The scenario is about {' and '.join(absent)}, which this target does not install."
    return None


def applicability_needs_lock(scenario: Scenario, pinned: Mapping[str, Version]) -> bool:
    """Whether the answer may turn on packages beyond the target's own."""
    applies = scenario.document.versions.applies
    if applies is not None and all(item.excludes(pinned) for item in applies):
        return False
    return not subjects(scenario) <= set(pinned) or (applies is not None and not any_matches(applies, pinned))


def expected_verdict(scenario: Scenario, variant: str, versions: Mapping[str, Version]) -> Expected:
    if any_matches(scenario.document.versions.broken, versions):
        return "other-failure"
    return "reproduced" if any_matches(_affected(scenario, variant), versions) else "passed"


def expectation_needs_lock(scenario: Scenario, variant: str, pinned: Mapping[str, Version]) -> bool:
    ranges = failing_ranges(scenario, variant)
    return any(not item.matches(pinned) and not item.excludes(pinned) for item in ranges)


def failing_ranges(scenario: Scenario, variant: str) -> list[Range]:
    """Those in which no pass is expected."""
    return [*scenario.document.versions.broken, *_affected(scenario, variant)]


def _affected(scenario: Scenario, variant: str) -> list[Range]:
    own = scenario.variants[variant].affected
    return scenario.document.versions.affected if own is None else own


def subjects(scenario: Scenario) -> set[str]:
    """The packages that every listed target has. Without them the steps could only fail."""
    return set.intersection(*(set(target.names) for target in scenario.document.versions.targets))
