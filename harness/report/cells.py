"""A cell of the matrix, and what its scenario expects of it."""

import datetime
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from packaging.utils import canonicalize_name

from harness.files import decode_unicode, digest_value
from harness.judge.verdicts import Verdict
from harness.report.columns import Column, column_of
from harness.report.runs import Run, read_kept
from harness.scenario.catalog import FILE_NAME

# What the report takes from a scenario as it last ran. The file is read loosely: one that this release would
# refuse to run still has results to show.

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
        with suppress(OSError):
            kept = read_kept(newest.folder, "scenario", newest.result.scenario, FILE_NAME)
            text = decode_unicode(kept, errors="replace")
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


# A cell of the matrix: which of its runs it shows, and what the reader must know beside the verdict.

STALE_AFTER = datetime.timedelta(days=7)
COMPARED_RUNS = 10


class Flag(NamedTuple):
    kind: str
    word: str
    """For the matrix."""
    sentence: str
    run: Run | None = None
    """The other run that the sentence speaks of."""


@dataclass(slots=True, eq=False)
class MatrixCell:
    column: Column
    runs: list[Run]
    """Oldest first."""
    shown: Run
    flags: list[Flag] = field(default_factory=list)

    @classmethod
    def of(cls, column: Column, runs: list[Run], scenario: KeptScenario, newest: datetime.datetime) -> Self:
        """`newest` is when the newest run of all began."""
        shown = choose_shown(runs)
        found = (
            _surprise(shown),
            _flaky(shown, runs, column),
            _unfinished(shown),
            _later_error(shown, runs),
            _stale(shown, scenario, newest),
            _change(shown, runs),
        )
        return cls(column, runs, shown, [flag for flag in found if flag])

    @property
    def verdict(self) -> Verdict:
        return self.shown.result.verdict

    @property
    def since(self) -> Run:
        """The first of the unbroken line of runs that ends with this verdict."""
        first = self.shown
        for run in reversed(self.runs):
            if run.is_about_engine and run.started < first.started:
                if run.result.verdict != self.verdict:
                    break
                first = run
        return first

    @property
    def news(self) -> str:
        """The reason that a summary gives: a later error's, unless the verdict is a surprise."""
        later = None if self.shown.result.surprise else self.flag("later-error")
        return (later.run if later and later.run else self.shown).result.reason

    def flag(self, kind: str) -> Flag | None:
        for flag in self.flags:
            if flag.kind == kind:
                return flag
        return None


def choose_shown(runs: Sequence[Run]) -> Run:
    """The newest run that says something of the target. An error or a skip hides no such run."""
    return max(reversed(runs), key=lambda run: {"skipped": 0, "error": 1}.get(run.result.verdict, 2))


def _surprise(shown: Run) -> Flag | None:
    result = shown.result
    if not result.surprise:
        return None
    return Flag("surprise", "surprise", f"A surprise: the run expected {result.expected}.")


def _flaky(shown: Run, runs: Sequence[Run], column: Column) -> Flag | None:
    if not shown.is_about_engine or (len(runs) == 1 and len(shown.result.attempts) < 2):
        return None
    # A branch or a local checkout changes under its name, so that its runs cannot be compared.
    comparable = runs if column.versions is not None else [shown]
    conditions = _conditions(shown)
    alike = [run for run in comparable if run.is_about_engine and _conditions(run) == conditions]
    alike = alike[-COMPARED_RUNS:]
    counts = Counter(verdict for run in alike for verdict in run.attempt_verdicts)
    del counts["error"]
    if len(counts) < 2:
        return None
    where = f"the last {len(alike)} runs with this lock and scenario" if len(alike) > 1 else "one run"
    each = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    word = f"flaky {counts[shown.result.verdict]}/{counts.total()}"
    return Flag("flaky", word, f"Flaky: {each}, in {where}.")


def _unfinished(shown: Run) -> Flag | None:
    if not (shown.result.unfinished and shown.is_about_engine):
        return None
    return Flag("unfinished", "unfinished", "Unfinished: a further attempt was due, and gave no verdict.")


def _conditions(run: Run) -> tuple[object, ...]:
    result = run.result
    lock, image = result.lock and result.lock.digest, result.image and result.image.id
    return lock, image, result.scenario_digest, result.emulator, result.models


def _later_error(shown: Run, runs: Sequence[Run]) -> Flag | None:
    last = next((run for run in reversed(runs) if run.result.verdict != "skipped"), shown)
    if last is shown:
        return None
    return Flag("later-error", "then error", f"A later run, on {last.day}, ended in error.", last)


def _stale(shown: Run, scenario: KeptScenario, newest: datetime.datetime) -> Flag | None:
    result = shown.result
    if result.scenario_digest not in (None, scenario.newest.result.scenario_digest):
        why = "the scenario has since run in another version"
    elif result.emulator and scenario.emulator and result.emulator != scenario.emulator:
        why = "the scenario has since run with another version of the emulator"
    elif shown.is_about_engine and newest - shown.started > STALE_AFTER:
        why = f"it ran on {shown.day}, more than {STALE_AFTER.days} days before the newest run in this report"
    else:
        return None
    is_verdict = shown.is_about_engine or result.verdict == "not-applicable"
    return Flag("stale", "stale", f"Stale: {why}.") if is_verdict else None


def _change(shown: Run, runs: Sequence[Run]) -> Flag | None:
    before = next((run for run in reversed(runs) if run.is_about_engine and run is not shown), shown)
    if before.result.verdict == shown.result.verdict or not shown.is_about_engine:
        return None
    sentence = f"Changed: the verdict before, on {before.day}, was {before.result.verdict}."
    return Flag("changed", "changed", sentence, before)
