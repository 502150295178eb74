"""Runners that skipped all their cells, as one with a broken device driver does."""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.report.runs import Run
from harness.report.text import counted

IDLE_HEADING = "Runners that skipped all their cells"
ONE_NIGHT = datetime.timedelta(hours=12)
"""Runs that begin closer together than this are of the same night."""
_FILED_NIGHT = re.compile(r"/\d{8}T\d{6}\.\d+Z/")  # As `repro nights add` names them.


@dataclass(frozen=True)
class IdleRunner:
    host: str
    skipped: int
    """How many cells it skipped the last time."""
    times: int
    """How often in a row it has skipped all."""
    since: datetime.date
    example: Run
    """A skipped run with the commonest reason."""

    def __str__(self) -> str:
        again = f", {self.times} times in a row since {self.since}" if self.times > 1 else f" on {self.since}"
        cells = f"all its {self.skipped:,} cells" if self.skipped > 1 else f"its {counted(1, 'cell')}"
        return f"{self.host} skipped {cells}{again}. {self.example.brief_reason}"

    def as_json(self) -> dict[str, object]:
        facts = {"host": self.host, "skipped": self.skipped, "times": self.times}
        return facts | {"since": self.since.isoformat(), "reason": self.example.result.reason}


def idle_runners(runs: Sequence[Run]) -> list[IdleRunner]:
    """Those of the last night. `runs` come oldest first."""
    hosts = set()
    for run in reversed(runs):
        if runs[-1].started - run.started > ONE_NIGHT:
            break
        if run.facts.verdict == "skipped":
            hosts.add(run.host)
    found = (_idle(_batches([run for run in runs if run.host == host]), runs[-1]) for host in sorted(hosts))
    return [runner for runner in found if runner]


def _batches(runs: Sequence[Run]) -> list[list[Run]]:
    """Share out a host's runs among the commands that ran them, in the order in which those ended.

    One command writes into one folder, takes no long break, and runs no cell twice.
    """
    batches: dict[str, list[list[Run]]] = defaultdict(list)
    cells: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
    for run in runs:
        folder, cell = (
            run.path.rpartition("/")[0],
            (run.facts.scenario, run.facts.setup.variant, run.facts.target),
        )
        own = batches[folder]
        if not own or cell in cells[folder] or run.started - own[-1][-1].started > ONE_NIGHT:
            own.append([])
            cells[folder].clear()
        own[-1].append(run)
        cells[folder].add(cell)
    return sorted((batch for own in batches.values() for batch in own), key=lambda batch: batch[-1].started)


def _idle(batches: Sequence[list[Run]], newest: Run) -> IdleRunner | None:
    last = next((batch for batch in reversed(batches) if _is_idle(batch)), None)
    if last is None or not is_same_night(last[-1], newest):
        return None
    # One host may also serve as a runner of emulated cells, which says nothing about its devices.
    skipped = [run for run in last if run.facts.verdict == "skipped"]
    real = [run for run in skipped if run.facts.setup.hardware == "real"]
    wanted = set(map(_hardware, real or skipped))
    streak = []
    for batch in reversed(batches):
        if any(_has_run(run) and _hardware(run) in wanted for run in batch):
            break
        streak += [batch] * _is_idle(batch)
    if not streak:
        return None
    # `--hardware` also rules out the scenarios that have no such variant. That is not what is broken.
    telling = [run for run in skipped if not run.brief_reason.startswith("--hardware")] or skipped
    ((reason, _),) = Counter(run.brief_reason for run in telling).most_common(1)
    example = next(run for run in telling if run.brief_reason == reason)
    return IdleRunner(example.host, len(skipped), len(streak), streak[-1][0].day, example)


def _is_idle(batch: Sequence[Run]) -> bool:
    return not any(map(_has_run, batch)) and any(run.facts.verdict == "skipped" for run in batch)


def _has_run(run: Run) -> bool:
    return run.facts.verdict not in ("skipped", "not-applicable")


def _hardware(run: Run) -> tuple[str, bool]:
    return run.facts.setup.kind, run.facts.setup.emulated


def is_same_night(one: Run, other: Run) -> bool:
    is_near = abs(one.started - other.started) <= ONE_NIGHT
    return is_near and _FILED_NIGHT.findall(one.path) == _FILED_NIGHT.findall(other.path)
