"""Decide what kind of change each cell has gone through, and what that means for CI."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from harness.diff.causes import differences
from harness.diff.standings import Standing, pair, standings
from harness.errors import ExitCode
from harness.results import Result, StoredResult

Kind = Literal["regression", "new-failure", "fix", "stopped", "new-error", "started"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_BY_NEW_VERDICT: dict[str, Kind] = {
    "reproduced": "regression",
    "other-failure": "new-failure",
    "passed": "fix",
}


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: StoredResult | None
    new: StoredResult | None
    differences: Sequence[str] = ()
    """What else is not as it was: packages, the scenario, the machine."""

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

    def of_kind(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @property
    def exit_code(self) -> ExitCode:
        if any(change.is_alarming for change in self.changes):
            return ExitCode.SURPRISE
        if self.of_kind("stopped") or self.of_kind("new-error") or not self.ran:
            return ExitCode.ERROR
        return ExitCode.AS_EXPECTED


def compare(old: Sequence[StoredResult], new: Sequence[StoredResult]) -> Comparison:
    """Both sides come oldest first."""
    now = standings(new)
    found = [(_change(before, after), after) for before, after in pair(standings(old), now)]
    changes = sorted((change for change, _ in found if change), key=_order)
    unchanged = sum(change is None and after is not None for change, after in found)
    return Comparison(changes, unchanged, ran=sum(standing.is_running for standing in now))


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
        return Change(_BY_NEW_VERDICT[verdict], old.ran, new, differences(old.ran, new))
    if old and old.is_running:
        return None
    # With no verdict to compare with, the scenario's expectation stands in for one.
    is_news = new.result.surprise and not (old and old.ran)
    return Change(_BY_NEW_VERDICT[verdict] if is_news else "started", old.last if old else None, new)


def _order(change: Change) -> tuple[object, ...]:
    result = change.result
    return KINDS.index(change.kind), result.scenario, result.variant, result.target, result.device_model or ""
