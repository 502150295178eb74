"""The summary of a search, in Markdown, to paste upstream."""

import datetime
import math
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness.bisect import axes
from harness.bisect.bisection import Bisection
from harness.bisect.question import Question, Wishes
from harness.bisect.search import Rules, Status
from harness.bisect.walk import SearchOutcome, Side
from harness.environment.lock import moves_between
from harness.report.text import markdown_text, web_address
from harness.results.searches import Search
from harness.run.services import Services
from harness.scenario.versions import Target, locate_repository

_MOST_LISTED = 20
_LAST_LINES = 12
_LONGEST_TEXT = 2000


def summarise(question: Question, finding: SearchOutcome, runs: int, command: str) -> str:
    blocks = [
        _headline(finding.status, finding.before.point, finding.after.point, finds_fix=question.finds_fix),
        _setting(question, finding),
        _text(finding.reason),
        _bullets(_facts(question, finding, runs)),
        _evidence(finding),
        *(_fenced(text) for text in _sighting(finding)),
        *_how_to_repeat(command),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def brief_blocks(search: Search) -> list[str]:
    """The parts of a stored search's summary that have neither the report's title nor a log."""
    before, after, finds_fix = search.before or "", search.after or "", search.looks_for == "fix"
    bad, good = (before, after) if finds_fix else (after, before)
    blocks = [
        _headline(search.status, before, after, finds_fix=finds_fix),
        f"It shows on {_code(bad)}, and not on {_code(good)}." if bad and good else "",
        _text(search.reason),
        _bullets(search.facts),
        *_how_to_repeat(search.command),
    ]
    return list(filter(None, blocks))


def _headline(status: Status, before: str, after: str, *, finds_fix: bool) -> str:
    verb = "fixed" if finds_fix else "introduced"
    before, after = _text(axes.short(before)), _text(axes.short(after))
    if status == "found":
        return f"### The bug was {verb} by {after}"
    if status == "range":
        return f"### The bug was {verb} after {before}, and no later than {after}"
    return "### The search was inconclusive"


def _bullets(facts: Iterable[str]) -> str:
    return "\n".join(f"- {fact}" for fact in facts)


def _how_to_repeat(command: str) -> list[str]:
    return ["To repeat the search with Repro Matrix:", _fenced(command, "sh")] if command else []


def _setting(question: Question, finding: SearchOutcome) -> str:
    cell, document = question.template, question.template.scenario.document
    trial = finding.after.telling
    model = trial and trial.stored and trial.stored.result.device_model
    device = f"{cell.hardware}" + f" ({model})" * bool(model)
    emulated = " The device was emulated: no real kernel ran." * cell.hardware.emulated
    report = f" (<{document.url}>)" if web_address(document.url) else ""
    scenario = f"Scenario {_code(cell.scenario.id)}, variant {_code(cell.variant)}"
    return f"{_text(document.title)}{report}. {scenario}, on {device}.{emulated}"


def _facts(question: Question, finding: SearchOutcome, runs: int) -> Iterator[str]:
    change = finding.change
    if change and finding.status == "found":
        yield f"**Culprit:** {change.name}"
        if change.subject:
            yield f"**Subject:** {_code(change.subject)}, by {_text(change.author or '')}"
        if change.pull_request:
            yield f"**Pull request:** #{change.pull_request}"
    elif finding.confidence:
        yield f"**Candidates:** {_listed([axes.short(point) for point in finding.candidates])}"
    if finding.confidence:
        yield f"**Confidence:** {axes.percent(finding.confidence)}, from {axes.counted(runs, 'run')}"
    if finding.rate:
        yield f"**Intermittent:** where it is present, the bug shows in about {finding.rate:.0%} of runs"
    if change:
        yield from map(_text, change.remarks)
        yield from _other_packages(question, finding)


def _other_packages(question: Question, finding: SearchOutcome) -> Iterator[str]:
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


def _followers(finding: SearchOutcome, moving: set[str]) -> str:
    trials = (side.telling for side in (finding.before, finding.after))
    older, newer = (
        Target.parse(trial.stored.result.target).releases for trial in trials if trial and trial.stored
    )
    return " and ".join(name for name in newer if name not in moving and older.get(name) != newer[name])


def _evidence(finding: SearchOutcome) -> str:
    names = ("Older", "Newer") if finding.status == "inconclusive" else ("Before", "After")
    sides = [(names[0], finding.before), *(("Skipped", side) for side in finding.skipped[:_MOST_LISTED])]
    rows = [_row(name, side) for name, side in (*sides, (names[1], finding.after)) if side.trials]
    return "\n".join(["| | Point | Runs | Evidence |", "|---|---|---|---|", *rows]) if rows else ""


def _row(name: str, side: Side) -> str:
    assert side.telling
    runs = axes.verdicts(trial.verdict for trial in side.trials)
    reason = _code(side.telling.reason.strip().partition("\n")[0] or "-")
    if side.telling.outcome == "good" and side.telling.stored:
        checks = (check for attempt in side.telling.stored.result.attempts[:1] for check in attempt.checks)
        held = [_code(check.text) for check in checks if check.part == "success" and check.holds]
        reason = f"Holds: {'; '.join(held)}" if held else reason
    cells = (name, _code(axes.short(side.point)), runs, reason)
    return "| " + " | ".join(re.sub(r"\\*\|", r"\\|", text) for text in cells) + " |"


def _sighting(finding: SearchOutcome) -> Iterator[str]:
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


def _text(text: str) -> str:
    return markdown_text(text, _LONGEST_TEXT)


def _code(text: str) -> str:
    ticks, space = "`" * (_longest_ticks(text) + 1), " " * ("`" in text)
    return f"{ticks}{space}{' '.join(text.split())}{space}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


# A bisection as it is stored, for the report.


def record(
    bisection: Bisection, finding: SearchOutcome, command: str, started: datetime.datetime, services: Services
) -> Search:
    question, probes, cell = bisection.question, bisection.probes, bisection.question.template
    reused = sum(probe.reused for probe in probes)
    is_settled = finding.status != "inconclusive"
    return Search(
        scenario=cell.scenario.id,
        variant=cell.variant,
        emulated=cell.hardware.emulated,
        device_model=services.machine.device_model(cell.hardware),
        started=started,
        axis=question.kind,
        looks_for="fix" if question.finds_fix else "bug",
        good=question.good,
        bad=question.bad,
        status=finding.status,
        before=finding.before.point if is_settled else None,
        after=finding.after.point if is_settled else None,
        candidates=finding.candidates,
        confidence=math.floor(finding.confidence * 1e6) / 1e6,
        rate=finding.rate and round(finding.rate, 3),
        runs=bisection.runs,
        reused=reused,
        reason=services.redactor.text(finding.reason),
        warnings=bisection.warnings,
        probes=probes,
        facts=[services.redactor.text(fact) for fact in _facts(question, finding, bisection.runs + reused)],
        command=services.redactor.text(command),
        summary=services.redactor.text(summarise(question, finding, bisection.runs + reused, command)),
    )


def command_for(selector: str, question: Question, wishes: Wishes) -> str:
    """The command that repeats the search, with no credentials in it."""
    cell, repository = question.template, wishes.repository
    if repository and "://" in repository:
        repository = str(replace(locate_repository(repository), revision=None))
    is_chosen = wishes.rules.confirms == "if-unsure" or wishes.rules.confidence != Rules().confidence
    options = {
        "--repo": repository,
        "--variant": cell.variant if len(cell.scenario.variants) > 1 else None,
        "--as-of": cell.as_of,
        "--backend": wishes.selection.backend,
        "--image": cell.image,
        "--base-image": cell.base_image,
        "--confidence": wishes.rules.confidence if is_chosen else None,
    }
    words = [str(word) for option, value in options.items() if value for word in (option, value)]
    flags = ["--intermittent"] * wishes.rules.intermittent + ["--no-confirm"] * (
        wishes.rules.confirms == "never"
    )
    flags += ["--confine"] * cell.confine
    return shlex.join(["repro", "bisect", selector, *question.arguments, *words, *flags])
