"""A cell of the matrix, and what its scenario expects of it."""

import datetime
import itertools
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from packaging.utils import canonicalize_name

from harness.files import decode_unicode, digest_value
from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.report.columns import Column, column_of
from harness.report.commits import commit_of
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
        ran = [run for run in runs if run.facts.verdict != "skipped" and run.facts.scenario_digest] or runs
        newest, text = ran[-1], ""
        with suppress(OSError):
            kept = read_kept(newest.folder, "scenario", newest.facts.scenario, FILE_NAME)
            text = decode_unicode(kept, errors="replace")
        emulator = next((run.facts.emulator for run in reversed(ran) if run.facts.emulator), None)
        return cls(name or newest.facts.scenario, newest, emulator, text)

    @cached_property
    def title(self) -> str:
        return self.newest.result.title

    @cached_property
    def url(self) -> str | None:
        return self.newest.result.url

    @cached_property
    def file_name(self) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", self.id.lower())[:60].strip("-")
        return name if name == self.id else f"{name}_{digest_value(self.id)}"

    @property
    def page(self) -> str:
        return f"scenarios/{self.file_name}.html"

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

    @property
    def symptom_words(self) -> str:
        """For the search box."""
        conditions = (*self.conditions("symptom"), *self.conditions("slowdown"))
        return " ".join(value for _, value in conditions)[:5000]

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
FAILURES: tuple[Verdict, ...] = ("reproduced", "other-failure")
_FLIPS_OF_A_FLAKY_CELL = 3  # Two are a dependency that broke and was mended.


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
    previous: "MatrixCell | None" = None
    """Where `latest` or the branch stood before."""
    release: "MatrixCell | None" = None
    """For the tip of a branch, where `latest` stands."""
    is_current: bool = True
    """False once `latest` or the branch has moved on, and for a step of a bisection."""
    is_unverified: bool = False
    """Whether it is an old release on which the scenario's expectation has never held."""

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
        return self.shown.facts.verdict

    def looking_back(self, start: Run | None = None) -> Iterator[Run]:
        """The verdicts on the engine from `start` backwards, and on into where the target stood before."""
        own = self.runs[: self.runs.index(start or self.shown) + 1]
        yield from (run for run in reversed(own) if run.is_about_engine)
        cell = self.previous
        while cell:
            yield from (run for run in reversed(cell.runs) if run.is_about_engine)
            cell = cell.previous

    @property
    def streak(self) -> list[Run]:
        """The unbroken line of runs that ends with this verdict, newest first."""
        same = itertools.takewhile(lambda run: run.facts.verdict == self.verdict, self.looking_back())
        return list(same) or [self.shown]

    @property
    def since(self) -> Run:
        return self.streak[-1]

    @property
    def news(self) -> str:
        """The reason that a summary gives: a later error's, unless the verdict is a surprise."""
        later = None if self.flag("surprise") else self.flag("later-error")
        return (later.run if later and later.run else self.shown).result.reason

    @property
    def failures(self) -> list[Run]:
        """The runs that say what is wrong with the cell: a flaky one's last failure too."""
        others = (flag.run for flag in self.flags if flag.kind in ("flaky", "later-error") and flag.run)
        return [*[self.shown] * (self.verdict in (*FAILURES, "error")), *others]

    def flag(self, kind: str) -> Flag | None:
        for flag in self.flags:
            if flag.kind == kind:
                return flag
        return None


def choose_shown(runs: Sequence[Run]) -> Run:
    """The newest run that says something of the target. An error or a skip hides no such run."""
    telling = (run for run in reversed(runs) if run.facts.verdict not in ("skipped", "error"))
    errors = (run for run in reversed(runs) if run.facts.verdict == "error")
    return next(itertools.chain(telling, errors), runs[-1])


def _surprise(shown: Run) -> Flag | None:
    if not shown.facts.surprise:
        return None
    return Flag("surprise", "surprise", f"A surprise: the run expected {shown.facts.expected}.")


def _flaky(shown: Run, runs: Sequence[Run], column: Column) -> Flag | None:
    facts = shown.facts
    if not shown.is_about_engine or all(
        run.facts.verdict == facts.verdict and len(run.facts.attempts) < 2 for run in runs
    ):
        return None
    # A branch or a local checkout changes under its name, so that its runs cannot be compared.
    comparable = runs if column.versions is not None or commit_of(column.target) else [shown]
    same_scenario = [
        run
        for run in comparable
        if run.facts.verdict in ABOUT_THE_ENGINE and run.facts.scenario_digest == facts.scenario_digest
    ]
    alike = [run for run in same_scenario if _conditions(run) == _conditions(shown)][-COMPARED_RUNS:]
    where = f"the last {len(alike)} runs with this lock and scenario" if len(alike) > 1 else "one run"
    # `latest` has a new lock on most nights.
    recent = same_scenario[-COMPARED_RUNS:]
    flips = [pair for pair in itertools.pairwise(recent) if pair[0].facts.verdict != pair[1].facts.verdict]
    has_no_cause = any(_conditions(one) == _conditions(other) for one, other in flips)
    if len(alike) < len(recent) and (len(flips) >= _FLIPS_OF_A_FLAKY_CELL or has_no_cause):
        alike, where = recent, f"the last {len(recent)} runs with this scenario"
    counts = Counter(verdict for run in alike for verdict in run.attempt_verdicts)
    del counts["error"]
    if len(counts) < 2:
        return None
    each = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    word = f"flaky {counts[facts.verdict]}/{counts.total()}"
    failed = next((run for run in reversed(alike) if run.facts.verdict in FAILURES), shown)
    return Flag("flaky", word, f"Flaky: {each}, in {where}.", None if failed is shown else failed)


def _unfinished(shown: Run) -> Flag | None:
    if not (shown.facts.unfinished and shown.is_about_engine):
        return None
    return Flag("unfinished", "unfinished", "Unfinished: a further attempt was due, and gave no verdict.")


def _conditions(run: Run) -> tuple[object, ...]:
    return run.facts.lock_digest, run.facts.emulator, run.facts.materials


def _later_error(shown: Run, runs: Sequence[Run]) -> Flag | None:
    last = next((run for run in reversed(runs) if run.facts.verdict != "skipped"), shown)
    if last is shown:
        return None
    return Flag("later-error", "then error", f"A later run, on {last.day}, ended in error.", last)


def _stale(shown: Run, scenario: KeptScenario, newest: datetime.datetime) -> Flag | None:
    facts = shown.facts
    if facts.scenario_digest not in (None, scenario.newest.facts.scenario_digest):
        why = "the scenario has since run in another version"
    elif facts.emulator and scenario.emulator and facts.emulator != scenario.emulator:
        why = "the scenario has since run with another version of the emulator"
    elif shown.is_about_engine and newest - shown.started > STALE_AFTER:
        why = f"it ran on {shown.day}, more than {STALE_AFTER.days} days before the newest run in this report"
    else:
        return None
    is_verdict = shown.is_about_engine or facts.verdict == "not-applicable"
    return Flag("stale", "stale", f"Stale: {why}.") if is_verdict else None


def _change(shown: Run, runs: Sequence[Run]) -> Flag | None:
    before = next((run for run in reversed(runs) if run.is_about_engine and run is not shown), shown)
    if before.facts.verdict == shown.facts.verdict or not shown.is_about_engine:
        return None
    sentence = f"Changed: the verdict before, on {before.day}, was {before.facts.verdict}."
    return Flag("changed", "changed", sentence, before)
