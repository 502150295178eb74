"""The summary of a search, in Markdown, to paste upstream."""

import re
from collections.abc import Iterator

from harness.bisect import wording
from harness.bisect.dependencies import moves_between
from harness.bisect.finding import Finding, Side
from harness.bisect.question import Question
from harness.versions import Target

_MOST_LISTED = 20
_LAST_LINES = 12


def summarise(question: Question, finding: Finding, runs: int, command: str) -> str:
    blocks = [
        f"### {_headline(question, finding)}",
        _setting(question, finding),
        finding.reason,
        "\n".join(f"- {fact}" for fact in _facts(question, finding, runs)),
        _evidence(finding),
        *(_fenced(text) for text in _sighting(finding)),
        "To repeat the search with Repro Matrix:",
        _fenced(command, "sh"),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _headline(question: Question, finding: Finding) -> str:
    verb = "fixed" if question.finds_fix else "introduced"
    before, after = wording.short(finding.before.point), wording.short(finding.after.point)
    if finding.status == "found":
        return f"The bug was {verb} by {after}"
    if finding.status == "range":
        return f"The bug was {verb} after {before}, and no later than {after}"
    return "The search was inconclusive"


def _setting(question: Question, finding: Finding) -> str:
    cell, document = question.template, question.template.scenario.document
    trial = finding.after.telling
    model = trial and trial.stored and trial.stored.result.device_model
    device = f"{cell.hardware}" + f" ({model})" * bool(model)
    emulated = " The device was emulated: no real kernel ran." * cell.hardware.emulated
    report = f" ({document.url})" if document.url else ""
    scenario = f"Scenario `{cell.scenario.id}`, variant `{cell.variant}`"
    return f"{document.title}{report}. {scenario}, on {device}.{emulated}"


def _facts(question: Question, finding: Finding, runs: int) -> Iterator[str]:
    change = finding.change
    if change and finding.status == "found":
        yield f"**Culprit:** {change.name}"
        if change.subject:
            yield f"**Subject:** {_code(change.subject)}, by {change.author}"
        if change.pull_request:
            yield f"**Pull request:** #{change.pull_request}"
    elif finding.confidence:
        yield f"**Candidates:** {_listed([wording.short(point) for point in finding.candidates])}"
    if finding.confidence:
        yield f"**Confidence:** {wording.percent(finding.confidence)}, from {wording.counted(runs, 'run')}"
    if finding.rate:
        yield f"**Intermittent:** where it is present, the bug shows in about {finding.rate:.0%} of runs"
    if change:
        yield from change.remarks
        yield from _other_packages(question, finding)


def _other_packages(question: Question, finding: Finding) -> Iterator[str]:
    """Whatever else differs between the two sides may be the true cause."""
    older, newer = (side.telling.lock if side.telling else None for side in (finding.before, finding.after))
    if older is None or newer is None:
        return
    named = {word.partition("==")[0] for word in finding.after.point.split()}
    named |= {package.name for package in newer.packages if package.commit and question.kind == "commits"}
    if others := [str(move) for move in moves_between(older, newer) if move.name not in named]:
        yield f"**Also changed with it:** {_listed(others)}"
    if question.kind != "dates" and (followed := _followers(finding, named)):
        yield f"The target's {followed} moved with it, and may be the cause. `--at` holds it still."
    if older.as_of == newer.as_of:
        yield f"Dependencies were resolved as of {newer.as_of} on both sides."
    elif others and question.kind == "releases":
        yield (
            f"Each side has the dependencies of its own day, {older.as_of} and {newer.as_of}. "
            "`--as-of` gives both the same."
        )


def _followers(finding: Finding, moving: set[str]) -> str:
    trials = (side.telling for side in (finding.before, finding.after))
    older, newer = (
        Target.parse(trial.stored.result.target).releases for trial in trials if trial and trial.stored
    )
    return " and ".join(name for name in newer if name not in moving and older.get(name) != newer[name])


def _evidence(finding: Finding) -> str:
    names = ("Older", "Newer") if finding.status == "inconclusive" else ("Before", "After")
    sides = [(names[0], finding.before), *(("Skipped", side) for side in finding.skipped[:_MOST_LISTED])]
    rows = [_row(name, side) for name, side in (*sides, (names[1], finding.after)) if side.trials]
    return "\n".join(["| | Point | Runs | Evidence |", "|---|---|---|---|", *rows]) if rows else ""


def _row(name: str, side: Side) -> str:
    assert side.telling
    runs = wording.verdicts(trial.verdict for trial in side.trials)
    reason = side.telling.reason.strip().partition("\n")[0]
    if side.telling.outcome == "good" and side.telling.stored:
        checks = (check for attempt in side.telling.stored.result.attempts[:1] for check in attempt.checks)
        held = [_code(check.text) for check in checks if check.part == "success" and check.holds]
        reason = f"Holds: {'; '.join(held)}" if held else reason
    cells = (name, _code(wording.short(side.point)), runs, reason)
    return "| " + " | ".join(text.replace("|", "\\|") for text in cells) + " |"


def _sighting(finding: Finding) -> Iterator[str]:
    for trial in (finding.before.telling, finding.after.telling):
        if trial and trial.outcome == "bad" and trial.sighting:
            text = "\n".join(trial.sighting.text.splitlines()[-_LAST_LINES:])
            yield re.sub(r'[^\s"]*/site-packages/', "", text)  # The rest is this machine's cache.
            return


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _code(text: str) -> str:
    ticks, space = "`" * (_longest_ticks(text) + 1), " " * ("`" in text)
    return f"{ticks}{space}{' '.join(text.split())}{space}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"
