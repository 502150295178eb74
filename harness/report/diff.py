"""What changed between two folders of results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, get_args

from harness.environment.lock import Lock
from harness.errors import ExitCode
from harness.judge.verdicts import ABOUT_THE_ENGINE
from harness.report.columns import column_of
from harness.report.news import BY_NEW_VERDICT, culprits, probes_among
from harness.report.night_records import CellName
from harness.report.runners import IdleRunner, idle_runners
from harness.report.runs import Run, follows_the_day, read_kept
from harness.results.model import LOCK_NAME, Result, StoredResult
from harness.results.reading import scenario_names
from harness.results.searches import Search

# What differs between two results of a cell besides the verdict, as a lead to why that changed.


def differences(old: StoredResult, new: StoredResult) -> list[str]:
    before, after = _conditions(old.result), _conditions(new.result)
    return [*(name for name in before if before[name] != after[name]), *_packages(old, new)]


def _conditions(result: Result) -> Mapping[str, object]:
    return {
        "the scenario": result.scenario_digest,
        "the emulator": result.emulator,
        "the profile": result.profile,
        "the device model": result.device_model,
        "the architecture": result.machine.architecture,
        "the backend": result.backend,
        "the base image": result.image and result.image.base_id,
        "the models": result.models,
        "Python": result.python,
    }


def _packages(old: StoredResult, new: StoredResult) -> list[str]:
    before, after = _versions(old), _versions(new)
    if before is None or after is None:
        return []
    return [
        f"{name} {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _versions(stored: StoredResult) -> Mapping[str, object] | None:
    with suppress(OSError, ValueError):
        if stored.folder:
            return Lock.parse(read_kept(stored.folder, LOCK_NAME).decode()).versions
    return None


# Where each cell stands in one folder of results, and which cell of another folder is the same one.


@dataclass(frozen=True, eq=False)
class Standing:
    ran: StoredResult | None
    """The newest result that says something about the engine."""
    last: StoredResult
    """That one, or a later one that says why the cell no longer runs."""

    @property
    def is_running(self) -> bool:
        return self.last is self.ran

    @property
    def result(self) -> Result:
        return (self.ran or self.last).result


def standings(results: Iterable[StoredResult]) -> list[Standing]:
    """`results` come oldest first. A cell that ran on several kinds of machine stands once for each."""
    by_cell = defaultdict(list)
    results = list(results)
    name_of = scenario_names(stored.result for stored in results)
    for stored in results:
        by_cell[name_of(stored.result), _cell(stored.result)].append(stored)
    return [standing for runs in by_cell.values() for standing in _standings_of(runs)]


def _standings_of(runs: Sequence[StoredResult]) -> Iterator[Standing]:
    ran = {_machine(run.result): run for run in runs if run.result.verdict in ABOUT_THE_ENGINE}
    # Every runner skips the cells that are another's, so a skip is news only if there is nothing else.
    stops = [run for run in runs if run.result.verdict in ("error", "not-applicable")]
    for run in ran.values():
        later = [stop for stop in stops if _stops(stop.result, run.result)]
        yield Standing(run, later[-1] if later else run)
    if not ran:
        yield Standing(None, (stops or runs)[-1])


def _stops(stop: Result, ran: Result) -> bool:
    """A cell may fail before its devices and backend are known."""
    same_machine = all(one in (None, other) for one, other in zip(_machine(stop), _machine(ran), strict=True))
    return stop.started > ran.started and same_machine


def pair(old: Sequence[Standing], new: Sequence[Standing]) -> list[tuple[Standing | None, Standing | None]]:
    """Match the closest first: on the same machine, then on any, then as `latest` or a branch moves."""
    pairs: list[tuple[Standing | None, Standing | None]] = []
    keys: tuple[Callable[[Result], object], ...] = (
        lambda r: (_cell(r), _machine(r), r.scenario_folder),
        lambda r: (_cell(r), _machine(r)),
        _cell,
        _latest,
    )
    for key in keys:
        free = defaultdict(list)
        for before in sorted(old, key=lambda standing: standing.last.result.started):
            free[key(before.result)].append(before)
        unmatched = []
        for after in sorted(new, key=lambda standing: standing.last.result.started, reverse=True):
            if candidates := free[key(after.result)]:
                pairs.append((candidates.pop(), after))
            else:
                unmatched.append(after)
        old, new = [before for left in free.values() for before in left], unmatched
    return [*pairs, *((before, None) for before in old), *((None, after) for after in new)]


def _cell(result: Result) -> tuple[object, ...]:
    day = "each run's" if follows_the_day(result) else result.as_of
    return result.scenario, result.variant, result.emulated, result.target, day


def _machine(result: Result) -> tuple[str | None, ...]:
    return result.device_model, result.machine.architecture, result.backend


def _latest(result: Result) -> tuple[object, ...]:
    if not _moves(result):
        return _cell(result)
    return result.scenario, result.variant, result.emulated, column_of(result.target, "own").engine


def _moves(result: Result) -> bool:
    return follows_the_day(result) or "@" in result.target


# Decide what kind of change each cell has gone through, and what that means for CI.

Kind = Literal["regression", "new-failure", "fix", "stopped", "new-error", "started"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: StoredResult | None
    new: StoredResult | None
    differences: Sequence[str] = ()
    """What else is not as it was: packages, the scenario, the machine."""
    culprits: Sequence[str] = ()
    """What bisections have found out about it."""

    @property
    def result(self) -> Result:
        """The newer one, which names the cell."""
        stored = self.new or self.old
        assert stored is not None
        return stored.result

    @property
    def is_alarming(self) -> bool:
        return self.kind in ("regression", "new-failure") or (self.kind == "fix" and self.result.surprise)


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    unchanged: int
    ran: int
    """How many cells have a verdict about the engine on the new side."""
    idle_runners: Sequence[IdleRunner] = ()

    def of_kind(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @property
    def exit_code(self) -> ExitCode:
        if any(change.is_alarming for change in self.changes):
            return ExitCode.SURPRISE
        if self.of_kind("stopped") or self.of_kind("new-error") or self.idle_runners or not self.ran:
            return ExitCode.ERROR
        return ExitCode.AS_EXPECTED


def compare(
    old: Sequence[StoredResult],
    new: Sequence[StoredResult],
    *,
    searches: Sequence[Search] = (),
    partial: bool = False,
    unverified: Collection[CellName] = (),
) -> Comparison:
    """Both sides come oldest first. `searches` are the bisections that are stored with either.

    If the new side is `partial`, as a night is, a pinned cell that it lacks has not stopped: it was not due.
    The first verdict of an `unverified` cell is not compared with what its scenario expects.
    """
    runs = {id(stored): Run.of(stored.result, stored.folder or "") for stored in (*old, *new)}
    probes = probes_among(list(runs.values()), searches)

    def without_probes(side: Sequence[StoredResult]) -> list[StoredResult]:
        """A bisection's steps explain a change in their scenario, and are no further changes."""
        own = {stored.result.scenario for stored in side if runs[id(stored)] not in probes}
        return [item for item in side if runs[id(item)] not in probes or item.result.scenario not in own]

    subjects = {run.facts.target: run.facts.commit[0] for run in runs.values() if run.facts.commit}
    now, changes, unchanged = standings(without_probes(new)), [], 0
    for before, after in pair(standings(without_probes(old)), now):
        if partial and before and not after and not _moves(before.result):
            continue
        if after and not before and after.is_running and _name(after.result) in unverified:
            changes.append(Change("started", None, after.last))
        elif (change := _change(before, after)) is None:
            unchanged += after is not None
        elif change.kind in BY_NEW_VERDICT.values():
            changes.append(replace(change, culprits=culprits([runs[id(change.new)]], searches, subjects)))
        else:
            changes.append(change)
    ran = sum(standing.is_running for standing in now)
    idle = idle_runners([runs[id(stored)] for stored in new])
    return Comparison(sorted(changes, key=_order), unchanged, ran, idle)


def _name(result: Result) -> CellName:
    return result.scenario, result.variant, result.target


def _change(old: Standing | None, new: Standing | None) -> Change | None:
    if new and new.is_running:
        return _change_of_verdict(old, new.last)
    if old and old.is_running:
        return Change("stopped", old.last, new.last if new else None)
    if new and new.last.result.verdict == "error" and not (old and old.last.result.verdict == "error"):
        return Change("new-error", old.last if old else None, new.last)
    return None


def _change_of_verdict(old: Standing | None, new: StoredResult) -> Change | None:
    verdict = new.result.verdict
    if old and old.ran and old.ran.result.verdict != verdict:
        return Change(BY_NEW_VERDICT[verdict], old.ran, new, differences(old.ran, new))
    if old and old.is_running:
        return None
    # With no verdict to compare with, the scenario's expectation stands in for one.
    is_news = new.result.surprise and not (old and old.ran)
    return Change(BY_NEW_VERDICT[verdict] if is_news else "started", old.last if old else None, new)


def _order(change: Change) -> tuple[object, ...]:
    result = change.result
    return KINDS.index(change.kind), result.scenario, result.variant, result.target, result.device_model or ""
