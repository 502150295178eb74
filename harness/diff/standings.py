"""Where each cell stands in one folder of results, and which cell of another folder is the same one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from harness.judge.verdicts import ABOUT_THE_ENGINE
from harness.report.columns import column_of
from harness.results import Result, StoredResult
from harness.results.namesakes import scenario_names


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
    day = "each run's" if _follows_the_day(result) else result.as_of
    return result.scenario, result.variant, result.emulated, result.target, day


def _machine(result: Result) -> tuple[str | None, ...]:
    return result.device_model, result.machine.architecture, result.backend


def _latest(result: Result) -> tuple[object, ...]:
    if not (_follows_the_day(result) or "@" in result.target):
        return _cell(result)
    return result.scenario, result.variant, result.emulated, column_of(result.target, "own").engine


def _follows_the_day(result: Result) -> bool:
    """As `latest` does. A nightly may pass midnight after it has taken the day."""
    return result.as_of is not None and 0 <= (result.started.date() - result.as_of).days <= 1
