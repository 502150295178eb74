"""Which of the due cells get the time that is left, and in which order they run."""

import datetime
import statistics
from collections.abc import Callable, Iterable, Sequence

from harness.night.history import History, has_verdict
from harness.night.plan import Task
from harness.night.targets import cannot_apply
from harness.run.schedule import run_order

_GUESS = 60.0  # Seconds for a cell, until any has run.
_RECENT = 5
_NEVER = datetime.datetime.min.replace(tzinfo=datetime.UTC)


def rank(task: Task) -> int:
    """The lowest goes first. docs/night.md has the table."""
    if task.overran:
        return 8
    if task.due in ("unconfirmed", "new-release"):
        return 0 if task.moves or task.due == "unconfirmed" else 1
    if task.due == "never-run":
        return 6 if task.role == "between" else 2
    if task.moves:
        return 3 if task.role == "latest" else 4
    if task.due == "changed" and task.was_surprise and not task.is_backfill:  # The site still shows it.
        return 5
    return 7 if task.due == "old" or task.role == "between" else 5


def by_priority(tasks: Iterable[Task]) -> list[Task]:
    """Within a rank the oldest result goes first, and cells that never ran go by environment."""
    tasks = list(tasks)
    grouped = (tasks[index] for index in run_order([task.cell for task in tasks]))
    return sorted(grouped, key=lambda task: (rank(task), task.last_run or _NEVER))


def choose(
    tasks: Sequence[Task], estimate: Callable[[Task], float], seconds: float, workers: int, most: int
) -> list[Task]:
    """Take what fits from `tasks`, which come by priority, and put the cells of one environment together."""
    chosen: list[Task] = []
    room = seconds * workers
    for task in tasks:
        if len(chosen) < most and (needs := estimate(task)) <= min(room, seconds):
            chosen.append(task)
            room -= needs
    return [chosen[index] for index in run_order([task.cell for task in chosen])]


class Estimates:
    """A cell takes as long as its scenario lately has, or else as long as the other scenarios."""

    def __init__(self, history: History, tasks: Sequence[Task]) -> None:
        self._history = history
        self._seconds: dict[str, float] = {}
        self._usual = _GUESS
        self._idle = {task for task in tasks if cannot_apply(task.cell)}
        for task in {task.cell.scenario.id: task for task in tasks}.values():
            self.update(task)

    def update(self, task: Task) -> None:
        ran = [stored.result.seconds for stored in self._history.of(task.cell) if has_verdict(stored.result)]
        if ran:
            self._seconds[task.cell.scenario.id] = statistics.median_low(ran[-_RECENT:])
            self._usual = statistics.median_low(self._seconds.values())

    def is_a_guess(self, task: Task) -> bool:
        return task.cell.scenario.id not in self._seconds

    def __call__(self, task: Task) -> float:
        return 0 if task in self._idle else self._seconds.get(task.cell.scenario.id, self._usual)
