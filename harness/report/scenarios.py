"""What the report takes from a scenario as it last ran.

The file is read loosely: one that this release would refuse to run still has results to show.
"""

import datetime
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from packaging.utils import canonicalize_name

from harness.digests import digest_value
from harness.files import decode_text
from harness.report.columns import column_of
from harness.report.kept import read_kept
from harness.report.runs import Run
from harness.scenario.format import FILE_NAME

_BOUNDS = re.compile(r"([A-Za-z][\w.-]*)((?:,?\s*[<>=!~]=?\s*\d[\w.]*)+)")
_VERSION = re.compile(r"\d[\w.]*")


@dataclass(frozen=True, eq=False)
class KeptScenario:
    id: str
    """With its folder, if another scenario in the report has the same id."""
    newest: Run
    """Its newest run. A runner that only skips it, perhaps from an old checkout, does not count."""
    emulator: str | None
    """The digest of the emulator in its newest emulated run."""
    text: str
    """Empty if the result lacks the file."""

    @classmethod
    def of(cls, runs: Sequence[Run], name: str = "") -> Self:
        ran = [run for run in runs if run.result.verdict != "skipped" and run.result.scenario_digest] or runs
        newest, text = ran[-1], ""
        with suppress(OSError, UnicodeError):
            kept = read_kept(newest.folder, "scenario", newest.result.scenario, FILE_NAME)
            text = decode_text(kept, errors="replace")
        emulator = next((run.result.emulator for run in reversed(ran) if run.result.emulator), None)
        return cls(name or newest.result.scenario, newest, emulator, text)

    @property
    def title(self) -> str:
        return self.newest.result.title

    @property
    def url(self) -> str | None:
        return self.newest.result.url

    @cached_property
    def page(self) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", self.id.lower())[:60].strip("-")
        return f"scenarios/{name if name == self.id else f'{name}_{digest_value(self.id)}'}.html"

    @cached_property
    def _document(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except (ValueError, RecursionError):
            return {}

    def _value(self, *keys: str) -> object:
        found: object = self._document
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def conditions(self, part: str) -> list[tuple[str, str]]:
        """The keys of `symptom` or `success`, with one entry for each expression of `when`."""
        table = self._value(part)
        return [
            (key, str(item))
            for key, value in (table.items() if isinstance(table, dict) else ())
            for item in (value if isinstance(value, list) else [value])
        ]

    def as_of(self, variant: str) -> datetime.date | None:
        """The day for dependencies that the scenario itself sets."""
        day = self._value("variants", variant, "environment", "as_of") or self._value("environment", "as_of")
        try:
            return datetime.date.fromisoformat(str(day)) if day else None
        except ValueError:
            return None

    @cached_property
    def packages(self) -> frozenset[str]:
        """Those of the reported target."""
        reported = str(self._value("versions", "reported") or "")
        return frozenset(canonicalize_name(name) for name, _ in column_of(reported, "own").parts)

    def named_releases(self) -> list[tuple[str, str]]:
        """Each package and version under `versions`: they exist, whether or not they were run."""
        return [
            (canonicalize_name(name), version)
            for name, bounds in _BOUNDS.findall(str(self._value("versions") or ""))
            for version in _VERSION.findall(bounds)
        ]

    def variable_names(self, variant: str) -> set[str]:
        """The names that checks read from the scenario, and so did not measure."""
        variables = self._value("variants", variant, "vars")
        return {"model", "models", "port", "ports", *(variables if isinstance(variables, dict) else ())}
