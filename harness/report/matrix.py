"""Arrange results as tables: scenarios down, releases across."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from harness.results import StoredResult
from harness.versions import Target


@dataclass(frozen=True)
class Row:
    scenario: str
    variant: str
    cells: dict[str, StoredResult]
    """The newest result for each target."""


@dataclass(frozen=True)
class Table:
    engine: str
    targets: list[str]
    rows: list[Row]


def arrange(results: Iterable[StoredResult]) -> list[Table]:
    """`results` come oldest first. A machine that skipped a cell does not hide another's verdict on it."""
    engines: dict[str, dict[tuple[str, str], dict[str, StoredResult]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for stored in results:
        result = stored.result
        engine = " + ".join(_parsed(result.target).names) or "No target"
        cells = engines[engine][result.scenario, result.variant]
        if result.verdict != "skipped" or result.target not in cells:
            cells[result.target] = stored
    return [
        Table(
            engine,
            sorted({target for cells in rows.values() for target in cells}, key=_version_order),
            [Row(*key, rows[key]) for key in sorted(rows)],
        )
        for engine, rows in sorted(engines.items())
    ]


def _parsed(target: str) -> Target:
    try:
        return Target.parse(target)
    except ValueError:
        return Target()


def _version_order(target: str) -> list[tuple[bool, Version]]:
    return [(pin.version is None, pin.version or Version("0")) for pin in _parsed(target).pins]
