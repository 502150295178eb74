"""Single runs of a cell: those that are stored already, and new ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.bisect.ahead import Ahead
from harness.bisect.tally import Outcome
from harness.environment import Lock
from harness.errors import SetupError
from harness.judge import Verdict
from harness.judge.verdicts import ABOUT_THE_ENGINE, Sighting
from harness.results import ResultStore, StoredResult
from harness.results.model import LOCK_NAME
from harness.run import Bench, Cell, run_cell
from harness.run.resume import repeats
from harness.run.runner import intended_result

_OUTCOMES: dict[Verdict, Outcome] = {"passed": "good", "reproduced": "bad"}


@dataclass(frozen=True)
class Trial:
    """One attempt."""

    verdict: Verdict
    reason: str
    stored: StoredResult | None = None
    sighting: Sighting | None = None
    reused: bool = False

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.verdict, "skip")

    @property
    def folder(self) -> Path | None:
        return self.stored.folder if self.stored else None

    @property
    def lock(self) -> Lock | None:
        try:
            return Lock.parse((self.folder / LOCK_NAME).read_text(encoding="utf-8")) if self.folder else None
        except (OSError, ValueError):
            return None


def trials_of(stored: StoredResult, *, reused: bool) -> list[Trial]:
    result = stored.result
    return [Trial(item.verdict, item.reason, stored, item.sighting, reused) for item in result.attempts] or [
        Trial(result.verdict, result.reason, stored, None, reused)
    ]


class Trials:
    def __init__(self, bench: Bench, store: ResultStore, known: Iterable[StoredResult]) -> None:
        self._bench = bench
        self._store = store
        self._known = [stored for stored in known if stored.result.verdict in ABOUT_THE_ENGINE]
        self._conditions: tuple[str | None, ...] | None = None
        self._ahead = Ahead(bench)
        self.seconds: list[float] = []
        """Of each new run."""

    @property
    def targets(self) -> str:
        """The targets and days that have results, as one text."""
        results = (stored.result for stored in self._known)
        return "\n".join(f"{result.target} {result.lock and result.lock.as_of}" for result in results)

    def stored(self, cell: Cell) -> list[Trial]:
        """Every attempt that running the cell would repeat. An `error` says nothing, and is tried again."""
        if cell.ruled_out:
            return []
        same_target = [stored for stored in self._known if stored.result.target == str(cell.target)]
        intended = intended_result(cell, self._bench, self._store.root) if same_target else None
        found = (
            stored for stored in same_target if intended and repeats(intended, stored.result, cell.base_image)
        )
        trials = (trial for stored in found for trial in trials_of(stored, reused=True))
        return [trial for trial in trials if trial.verdict != "error"]

    def run(self, cell: Cell, ahead: Sequence[Callable[[], Cell]]) -> Trial:
        """Run the cell once, and meanwhile build the environments of those that may come next."""
        try:
            stored = run_cell(cell, self._bench, self._store, on_running=lambda: self._ahead.start(ahead))
        finally:
            self._ahead.stop()
        self.seconds.append(stored.result.seconds)
        if stored.result.verdict in ABOUT_THE_ENGINE:
            self._check_conditions(stored)
            self._known.append(stored)
        return trials_of(stored, reused=False)[0]

    def _check_conditions(self, stored: StoredResult) -> None:
        conditions = stored.result.scenario_digest, stored.result.device_model
        self._conditions = self._conditions or conditions
        if conditions != self._conditions:
            what = "scenario's files" if conditions[0] != self._conditions[0] else "device model"
            raise SetupError(
                f"The {what} changed during the search, so its runs cannot be compared. Search again."
            )
