"""Find the search that explains a regression: among the stored ones, or by bisecting.

The question is always put anew from the stored results, so a search that was stopped goes on the next night.
"""

import datetime
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.version import Version

from harness.bisect.bisection import Bisection
from harness.bisect.question import Wishes, pose
from harness.bisect.search import Rules
from harness.bisect.summary import command_for, record
from harness.environment.commits.clones import Clone
from harness.errors import ReproError, SetupError, UsageError
from harness.night.history import History, day_of, is_steady
from harness.night.news import Observation
from harness.results.model import Result, StoredResult
from harness.results.searches import Search, store_search
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.latest import companions_of
from harness.run.selection import Selection
from harness.run.services import Services
from harness.scenario.versions import Origin, Pin, Target

_MOST_RUNS = 1000  # The budget ends a search long before.


@dataclass(frozen=True)
class Inquiry:
    """The arguments of one `repro bisect`."""

    scenario: str
    good: str
    bad: str
    at: Target = field(default_factory=Target)
    as_of: datetime.date | None = None
    repository: Origin | None = None


@dataclass(frozen=True)
class Trail:
    found: Sequence[Search] = ()
    next: Inquiry | None = None
    remark: str = ""
    """Why it ends here."""
    subject: str = ""
    """Of the commit that the last search names."""


@dataclass
class Culprits:
    history: History
    services: Services
    store: ResultStore
    repositories: Mapping[str, Origin]
    selection: Selection
    _tried: dict[Inquiry, Trail] = field(default_factory=dict)
    """Tonight's searches, and what came of each."""

    def trail(self, regression: Observation, release: StoredResult | None) -> Trail:
        """`release` is the scenario's result on the newest release."""
        try:
            return self._trail(regression.task.cell, regression.now, release)
        except ReproError as error:
            return Trail(remark=f"It cannot be bisected. {error}")

    def first_failure(self, failure: Observation) -> Trail:
        """Where an `other-failure` began, by the stored results.

        It gets no search. With no symptom to look for, a search would take any failure for this one.
        """
        remark = "It is not bisected: a search looks only for the scenario's own symptom."
        cell, now = failure.task.cell, failure.now.result
        results = (stored.result for stored in self.history.leading_to(cell))
        steady = {result.target: result for result in results if is_steady(result, cell)}
        line = [result for target, result in steady.items() if target != now.target]
        first = now
        while line and (line[-1].verdict, line[-1].reason) == (now.verdict, now.reason):
            first = line.pop()
        is_own_change = failure.before and failure.before.result.target == now.target
        if not line or is_own_change or not failure.task.moves:
            return Trail(remark=remark)
        start = f"This reason first shows on {first.target}, after {line[-1].verdict} on {line[-1].target}."
        return Trail(remark=f"{start} {remark}")

    def _trail(self, cell: Cell, now: StoredResult, release: StoredResult | None) -> Trail:
        line = self.history.leading_to(cell)
        end = [stored.result.started for stored in line].index(now.result.started)
        results = [stored.result for stored in line[: end + 1] if is_steady(stored.result, cell)]
        passes = [index for index, result in enumerate(results) if result.verdict == "passed"]
        after = results[passes[-1] + 1 :] if passes else results
        good = results[passes[-1]] if passes else None
        bad = next(result for result in after if result.verdict == "reproduced")
        pin = cell.target.unreleased
        if good and good.target == bad.target:
            return self._over_days(cell, good, bad)
        if pin and pin.origin:
            clone = self.services.clones.open(pin.origin)
            if good:
                start = _commit_of(good)
            elif release and release.result.verdict == "passed":
                start = _tagged(clone, Target.parse(release.result.target).versions[pin.name])
            else:
                return Trail(remark="No earlier commit or release is known to pass.")
            return self._over_commits(cell, replace(pin.origin, commit=None), start, _commit_of(bad), bad)
        if good is None:
            return Trail(remark="No earlier release is known to pass.")
        return self._over_releases(cell, good, bad)

    def _over_days(self, cell: Cell, good: Result, bad: Result) -> Trail:
        if (good.lock and good.lock.digest) == (bad.lock and bad.lock.digest):
            return Trail(remark="There is nothing to bisect: it has passed with the very same packages.")
        # The pass saw only a part of its own day. What came out later that day may be the culprit.
        whole_day = min(day_of(good), good.started.date() - datetime.timedelta(days=1))
        days = [str(day) for day in dict.fromkeys([whole_day, day_of(good)]) if day < day_of(bad)]
        if not days or not good.lock or not good.lock.as_of:
            return Trail(remark="It cannot be bisected: no earlier day is known to pass.")
        at = Target.parse(bad.target)

        def explains(search: Search) -> bool:
            # Only its command says which target a search over days held still.
            is_here = not at.pins or f"--at {shlex.quote(bad.target)} " in search.summary.replace("\n", " ")
            return search.axis == "dates" and is_here and any(search.good <= day < search.bad for day in days)

        return self._step(
            cell, explains, [Inquiry(cell.scenario.id, day, str(day_of(bad)), at) for day in days]
        )

    def _over_releases(self, cell: Cell, good: Result, bad: Result) -> Trail:
        older, newer = Target.parse(good.target), Target.parse(bad.target)
        moved = (older.versions[name] != newer.versions[name] for name in self.history.moving(newer, cell))
        at = self._companions(cell, bad) if any(moved) else Target()

        def explains(search: Search) -> bool:
            # A bug that does not always show has passes among its search's own runs.
            name, _, version = (search.bad if search.rate else search.after or "").partition("==")
            if search.axis != "releases" or not all(
                name in end.versions for end in (older, newer, cell.target)
            ):
                return False
            return older.versions[name] < Version(version) <= cell.target.versions[name]

        # With one day for all, no dependency's release is put down to the engine. An old release may not
        # work with that day's dependencies, and then each gets its own.
        ends = str(older.without(*at.names)), str(newer.without(*at.names))
        days = dict.fromkeys([bad.as_of, None])
        trail = self._step(cell, explains, [Inquiry(cell.scenario.id, *ends, at, day) for day in days])
        if not trail.found or trail.found[0].status != "found":
            return trail
        (search,) = trail.found
        (name, _, before), after = str(search.before).partition("=="), str(search.after).partition("==")[2]
        if name not in self.repositories:
            return trail
        try:
            clone = self.services.clones.open(origin := self.repositories[name])
            tags = _tagged(clone, Version(before)), _tagged(clone, Version(after))
            within = self._over_commits(cell, origin, *tags, bad)
        except ReproError as error:
            return replace(trail, remark=f"Its commits were not searched. {error}")
        return replace(within, found=[search, *within.found])

    def _over_commits(self, cell: Cell, origin: Origin, good: str, bad: str, failing: Result) -> Trail:
        clone = self.services.clones.open(origin)
        start = clone.merge_base(good, bad) or good  # A release may be tagged on a branch.

        def explains(search: Search) -> bool:
            after = search.bad if search.rate else search.after or ""
            if search.axis != "commits" or after == start or not clone.holds(after):
                return False
            end = (pin := cell.target.unreleased) and pin.origin and pin.origin.commit
            return clone.is_ancestor(start, after) and clone.is_ancestor(after, end or bad)

        at = self._companions(cell, failing)
        inquiry = Inquiry(cell.scenario.id, start, bad, at, failing.as_of, replace(origin, revision=None))
        trail = self._step(cell, explains, [inquiry])
        return replace(trail, subject=clone.show(str(trail.found[0].after), "%s")) if trail.found else trail

    def _companions(self, cell: Cell, failing: Result) -> Target:
        """A search would take them from the reported target, and `latest` may have had others."""
        pins: Sequence[Pin] = companions_of(cell.scenario, self.services)
        if not pins:
            return Target()
        failed = replace(cell, target=Target.parse(failing.target), as_of=failing.as_of)
        versions = self.services.lock(failed).versions
        return Target(tuple(replace(pin, version=versions.get(pin.name, pin.version)) for pin in pins))

    def _step(self, cell: Cell, explains: Callable[[Search], bool], inquiries: Sequence[Inquiry]) -> Trail:
        settled = (search for search in self.history.searches_of(cell) if search.status != "inconclusive")
        if found := [search for search in settled if explains(search)]:
            return Trail(found[-1:])
        trails = [self._tried.get(inquiry, Trail(next=inquiry)) for inquiry in inquiries]
        return next((trail for trail in trails if trail.found or trail.next), trails[0])

    def bisect(self, cell: Cell, inquiry: Inquiry) -> None:
        """The search and its runs are stored, also if it is stopped."""
        services, started = self.services, datetime.datetime.now(datetime.UTC)
        selection = replace(self.selection, variant=cell.variant, as_of=inquiry.as_of)
        repository = _address(inquiry.repository) if inquiry.repository else None
        wishes = Wishes(inquiry.good, inquiry.bad, inquiry.at, repository, selection, Rules(), _MOST_RUNS)
        known = list(self.history.of(cell))
        try:
            question = pose(cell.scenario, wishes, known, services)
            services.progress.note(question.title)
            bisection = Bisection(question, services, self.store, known)
            try:
                bisection.run()
            finally:
                if bisection.finding:
                    command = command_for(cell.scenario.id, question, wishes)
                    search = record(bisection, bisection.finding, command, started, services)
                    self.history.searches.append(search)
                    store_search(search, self.store.root)
            self._tried[inquiry] = Trail([search])
            if search.status == "inconclusive":
                self._tried[inquiry] = Trail(remark=f"The search was inconclusive. {search.reason}")
        except Exception as error:  # One search's fault must not cost the rest of the night.
            reason = error if isinstance(error, ReproError) else repr(error)
            self._tried[inquiry] = Trail(remark=f"The search failed. {reason}")
        finally:
            self.history.catch_up(cell, started)


def _address(origin: Origin) -> str:
    """With its credentials. The stored command leaves them out."""
    return origin.url + f"#subdirectory={origin.subdirectory}" * bool(origin.subdirectory)


def _commit_of(result: Result) -> str:
    pin = Target.parse(result.target).unreleased
    assert pin and pin.origin and pin.origin.revision
    return pin.origin.revision


def _tagged(clone: Clone, version: Version) -> str:
    for tag in (f"v{version}", str(version)):
        with suppress(UsageError):
            return clone.commit(f"refs/tags/{tag}")
    raise SetupError(f"{clone.origin.public_url} has no tag v{version} or {version}.")
