"""What the verdicts before and after a change say about it, as a status and as Markdown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from harness.environment.lock import Lock, moves_between
from harness.errors import ExitCode
from harness.report.text import markdown_code, markdown_text, shorten
from harness.results.model import LOCK_NAME, StoredResult
from harness.run.cell import Cell

Outcome = Literal["fixed", "still-passes", "still-there", "regression", "breaks", "unknown"]
Status = Literal["verified", "rejected", "inconclusive"]

_WORDS: dict[Outcome, str] = {
    "fixed": "Fixed",
    "still-passes": "Still passes",
    "still-there": "The bug is still there",
    "regression": "The change brings the bug",
    "breaks": "The change breaks something else",
    "unknown": "Cannot tell",
}
_HEADINGS: dict[Status, str] = {
    "verified": "Verified: it reproduces before the change, and passes after",
    "rejected": "Rejected",
    "inconclusive": "Inconclusive",
}
_EXIT_CODES = {
    "verified": ExitCode.AS_EXPECTED,
    "rejected": ExitCode.SURPRISE,
    "inconclusive": ExitCode.ERROR,
}
_MOST_MOVES = 10


@dataclass(frozen=True)
class Pair:
    """One scenario, on both sides."""

    before: StoredResult
    after: StoredResult
    outcome: Outcome
    reason: str
    moves: list[str]
    """The other packages that differ, because the two sides ask for different ones."""
    left_out: tuple[str, ...] = ()


def compare(cells: tuple[Cell, Cell], before: StoredResult, after: StoredResult) -> Pair:
    document, patch = cells[1].scenario.document, cells[1].changes.patch
    outcome, reason = _decide(before, after, has_bug=document.has_bug)
    left_out = patch.left_out if patch else ()
    if left_out and outcome in ("still-there", "regression", "breaks"):
        outcome, reason = "unknown", f"Part of the patch was left out, so try it on a checkout. {reason}"
    named = {name for cell in cells for name in cell.target.names}
    moves = []
    with suppress(OSError, ValueError):
        locks = [
            Lock.parse((side.folder / LOCK_NAME).read_text("utf-8"))
            for side in (before, after)
            if side.folder
        ]
        moves = [str(move) for move in moves_between(*locks) if move.name not in named] if locks[1:] else []
    return Pair(before, after, outcome, reason, moves, left_out)


def _decide(before: StoredResult, after: StoredResult, *, has_bug: bool) -> tuple[Outcome, str]:
    old, new = before.result, after.result
    if new.verdict == "reproduced":
        return "regression" if old.verdict == "passed" else "still-there", new.reason
    if new.verdict == "other-failure" and old.verdict in ("reproduced", "passed"):
        return "breaks", new.reason
    if new.verdict == "passed" and (old.verdict == "reproduced" or not has_bug):
        if old.scenario_digest != new.scenario_digest:
            return "unknown", "The scenario was edited between the two runs. Run again."
        return "fixed" if has_bug else "still-passes", ""
    if new.verdict == old.verdict == "passed":
        return "unknown", "The bug does not reproduce before the change. Pass a --before that has it."
    side, result = ("After", new) if old.verdict in ("reproduced", "passed") else ("Before", old)
    is_too_early = result is new and result.lock is None and "Could not resolve" in result.reason
    advice = " If the change needs a newer package, pass --as-of today." * is_too_early
    return "unknown", f"{side} the change, the verdict is {result.verdict}.{advice} {result.reason}"


@dataclass(frozen=True)
class Verification:
    pairs: Sequence[Pair]

    @property
    def status(self) -> Status:
        """A scenario with no symptom can only show that nothing else broke."""
        outcomes = {pair.outcome for pair in self.pairs}
        if outcomes & {"still-there", "regression", "breaks"}:
            return "rejected"
        return "verified" if "fixed" in outcomes and "unknown" not in outcomes else "inconclusive"

    @property
    def exit_code(self) -> ExitCode:
        return _EXIT_CODES[self.status]

    @property
    def summary(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _lines(self) -> Iterator[str]:
        yield f"### {_HEADINGS[self.status]}\n\n| Scenario | Before | After | Outcome |\n|---|---|---|---|"
        for pair in self.pairs:
            verdicts = " | ".join(map(_verdict, (pair.before, pair.after)))
            yield f"| {markdown_text(pair.after.result.scenario)} | {verdicts} | {_WORDS[pair.outcome]} |"
        yield ""
        for pair in (pair for pair in self.pairs if pair.reason):
            yield f"- **{markdown_text(pair.after.result.scenario)}:** {_code(pair.reason)}"
        if all(pair.outcome == "still-passes" for pair in self.pairs):
            yield "- None of these scenarios has a symptom, so none can show a fix. Name the bug's own."
        yield from dict.fromkeys(line for pair in self.pairs for line in _conditions(pair))


def _verdict(stored: StoredResult) -> str:
    return stored.result.verdict + f" ({stored.result.counts})" * bool(stored.result.counts)


def _conditions(pair: Pair) -> Iterator[str]:
    for side, result in (("Before", pair.before.result), ("After", pair.after.result)):
        changes = f" with {_code(result.changes)}" * bool(result.changes)
        yield f"- {side}: {_code(_without_local_paths(result.target))}{changes}"
    if pair.left_out:
        yield f"- Left out of the patch, as no release installs them: {_code(', '.join(pair.left_out))}"
    result, is_locked = pair.after.result, pair.before.result.lock and pair.after.result.lock
    if pair.moves:
        more = f", and {len(pair.moves) - _MOST_MOVES} more" * (len(pair.moves) > _MOST_MOVES)
        moves = _code(", ".join(pair.moves[:_MOST_MOVES]))
        yield f"- The two sides ask for different dependencies: {moves}{more}"
    elif is_locked and result.lock:
        yield (
            "- The other packages are the same"
            + f", as of {result.lock.as_of}" * bool(result.lock.as_of)
            + "."
        )
    yield f"- Hardware: {markdown_text(str(result.hardware))}"


def _without_local_paths(target: str) -> str:
    """The summary is for pasting into a pull request."""
    return re.sub(r"@git\+file://\S*?@(\w{5,12})\w*", r"@\1", target)


def _code(text: str) -> str:
    return markdown_code(shorten(text, 400))
