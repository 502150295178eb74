"""A night or its plan in Markdown, for one runner or for several."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from harness.bisect.axes import duration, percent, short
from harness.night.record import Culprit, Entry, Finding, Kind, LeftOut, NightRecord
from harness.report.night_records import UNVERIFIED_HEADING
from harness.report.text import counted, markdown_code, shorten, showable

_NOUNS: dict[Kind, tuple[str, str]] = {
    "regression": ("regression", "regressions"),
    "new-failure": ("new failure", "new failures"),
    "fix": ("fix", "fixes"),
    "stopped": ("cell that stopped running", "cells that stopped running"),
    "error": ("error", "errors"),
}
_WHY: dict[LeftOut, str] = {
    "budget": "No time was left",
    "cut": "Stopped at the end of the budget",
    "overran": "Put last, as it once took most of a night",
    "max-cells": "Beyond --max-cells",
    "unbuildable": "The tip cannot be set up",
    "interrupted": "The night was interrupted",
}
_MOST_ROWS = 50  # Of each list: a job summary is limited in size.
_MOST_NAMES = 8
_LONGEST = 500
_COMMIT = re.compile(r"(?<=@)([0-9a-f]{12})[0-9a-f]{28}\b")


def as_markdown(records: Sequence[NightRecord], alarms: Sequence[str] = ()) -> str:
    """`alarms` are further sentences for the top, in Markdown."""
    alarms = [*alarms, *(alarm for record in records for alarm in _alarms(record))]
    news = [finding for record in records for finding in record.news]
    is_plan = any(record.status == "planned" for record in records)
    blocks = [
        "## The plan for the night" if is_plan else f"## The night: {_headline(news, records, alarms)}",
        *(f"> [!CAUTION]\n> {alarm}" for alarm in alarms),
        *map(_account, records),
    ]
    for kind, (_, plural) in _NOUNS.items():
        blocks += _section(plural.capitalize(), [*map(_finding, filter(lambda f: _counts_as(f, kind), news))])
    blocks += _section("Not confirmed", [_finding(item) for item in news if _is_doubtful(item)])
    blocks += _section("Still open", [_finding(item) for record in records for item in record.lasting])
    blocks += _unverified([item for record in records for item in record.unverified])
    if is_plan:
        blocks += _would_run([entry for record in records for entry in record.cells])
    blocks += _left_out([entry for record in records for entry in record.left_out])
    skipped = _grouped((entry.reason, entry) for record in records for entry in record.skipped)
    rows = [f"- {_names(entries)}: {_code(reason)}" for reason, entries in skipped.items()]
    blocks += _section("Skipped", rows, sum(map(len, skipped.values())))
    notes = dict.fromkeys(note for record in records for note in record.notes)
    blocks += _section("Notes", [f"- {_code(note)}" for note in notes])
    return showable("\n\n".join(blocks) + "\n")


def runner_name(record: NightRecord) -> str:
    return f"{_code(record.runner)} on {_code(record.host)}"


def _is_doubtful(finding: Finding) -> bool:
    return finding.kind not in ("stopped", "error") and not finding.confirmed


def _counts_as(finding: Finding, kind: Kind) -> bool:
    return finding.kind == kind and not _is_doubtful(finding)


def _headline(news: Sequence[Finding], records: Sequence[NightRecord], alarms: Sequence[str]) -> str:
    counts = ((sum(_counts_as(item, kind) for item in news), nouns) for kind, nouns in _NOUNS.items())
    parts = [f"{count} {nouns[count != 1]}" for count, nouns in counts if count]
    if doubtful := sum(map(_is_doubtful, news)):
        parts.append(f"{doubtful} not confirmed")
    if idle := sum(record.skipped_all for record in records):
        parts.append(f"{counted(idle, 'runner')} skipped all {'its' if idle == 1 else 'their'} cells")
    elif alarms:
        parts.append("incomplete")
    if lasting := sum(len(record.lasting) for record in records):
        parts = [*(parts or ["nothing new"]), f"{lasting} still open"]
    if old := sum(len(record.unverified) for record in records):
        parts = [*(parts or ["nothing new"]), f"{counted(old, 'cell')} of old releases not as expected"]
    return ", ".join(parts) or "nothing new"


def _alarms(record: NightRecord) -> Iterator[str]:
    runner = runner_name(record)
    if record.skipped_all:
        ((reason, _),) = Counter(entry.reason for entry in record.skipped).most_common(1)
        verb = "would skip" if record.status == "planned" else "skipped"
        yield f"**The runner {runner} {verb} all its cells, so it tests nothing.** {_code(reason)}"
    if record.has_no_verdict:
        yield f"**No cell gave a verdict on the runner {runner}.** See its errors, and what it left out."
    if record.status == "unfinished":
        yield f"**The runner {runner} did not finish.** Its results are kept, and the next night goes on."


def _account(record: NightRecord) -> str:
    budget = f"a budget of {duration(record.budget)}"
    if record.status == "planned":
        seconds = sum(entry.seconds for entry in record.cells)
        work = (
            f"would run {counted(len(record.cells), 'cell')}, about {duration(seconds)} of work, in {budget}"
        )
    else:
        verdicts = Counter(entry.verdict for entry in record.cells).most_common()
        counts = f" ({', '.join(f'{count} {verdict}' for verdict, count in verdicts)})" * bool(verdicts)
        used = f"used {duration(record.seconds)} of {budget}"
        work = f"ran {counted(len(record.cells), 'cell')}{counts}, and {used}"
    rest = f"Left out: {len(record.left_out):,}. Up to date: {record.up_to_date:,}."
    return f"The runner {runner_name(record)} {work}. {rest}"


def _finding(finding: Finding) -> str:
    was = ""
    if finding.before:
        where = f" on {_code(finding.before_target or '')}" * (finding.before_target != finding.target)
        was = f", after {finding.before}{where}"
    elif finding.expected and finding.kind != "error":
        was = f", and {finding.expected} is expected"
    cell = _code(f"{finding.scenario} [{finding.variant}] {finding.target}")
    lines = [*map(_culprit, finding.culprits), *[_code(finding.bisection)] * bool(finding.bisection)]
    lines += [_code(finding.reason)] * (finding.verdict != "passed")
    if finding.log:
        lines.append(f"The log ends: {_code(finding.log)}")
    if _is_doubtful(finding):
        lines.append("Its attempts disagree, or did not all finish. It runs again the next night.")
    if finding.also_on:
        lines.append(f"The same on {_code(_some(finding.also_on))}")
    if finding.differences:
        lines.append(f"Also changed: {_code(_some(finding.differences))}")
    return "\n".join([f"- {cell}: {finding.verdict}{was}", *(f"  - {line}" for line in lines)])


def _culprit(culprit: Culprit) -> str:
    before, after = (_code(short(point or "")) for point in (culprit.before, culprit.after))
    if culprit.status == "range":
        return f"**The culprit is after {before}, and no later than {after}.** The rest cannot be tested."
    subject = f" {_code(culprit.subject)}" * bool(culprit.subject)
    return f"**Culprit: {after}**{subject}, after {before}. Confidence: {percent(culprit.confidence)}."


def _unverified(findings: Sequence[Finding]) -> list[str]:
    """One line for each scenario and verdict. A bug's own symptom tells most, so it goes first."""
    groups = defaultdict(list)
    for item in sorted(findings, key=lambda item: list(_NOUNS).index(item.kind)):
        groups[f"{item.scenario} [{item.variant}]", item.verdict, item.expected].append(item)
    rows = []
    for (cell, verdict, expected), group in groups.items():
        instead = f" instead of {expected}" * (expected is not None and verdict != "error")
        reason = f". The first: {_code(group[0].log or group[0].reason)}" * (verdict != "passed")
        targets = _code(_some([item.target for item in group]))
        rows.append(f"- {_code(cell)}: {verdict}{instead} on {targets}{reason}")
    blocks = _section(UNVERIFIED_HEADING, rows, len(findings))
    advice = "These ran only to fill the matrix. Correct each scenario's `affected`, `broken` or `applies`."
    return [blocks[0], advice, blocks[1]] if blocks else []


def _would_run(entries: Sequence[Entry]) -> list[str]:
    rows = [
        f"| {_in_table(entry.scenario)} | {_in_table(entry.target)} | {entry.role} | {entry.due} "
        f"| {duration(entry.seconds)} |"
        for entry in entries
    ]
    table = "\n".join(["| Scenario | Target | Role | Due as | Estimate |", "|---|---|---|---|---|", *rows])
    return [f"### Cells, in order ({len(rows):,})", table] * bool(rows)


def _left_out(entries: Sequence[Entry]) -> list[str]:
    groups = _grouped(
        (f"{_WHY[entry.why or 'budget']}: {_code(entry.target)}, {entry.role}, {entry.due}", entry)
        for entry in entries
    )
    rows = [f"- {label}: {_names(group)}" for label, group in groups.items()]
    return _section("Left out", rows, len(entries))


def _section(title: str, rows: Sequence[str], count: int | None = None) -> list[str]:
    more = [f"- And {len(rows) - _MOST_ROWS:,} more lines. The JSON has all."] * (len(rows) > _MOST_ROWS)
    return [f"### {title} ({count or len(rows):,})", "\n".join([*rows[:_MOST_ROWS], *more])] * bool(rows)


def _grouped(pairs: Iterable[tuple[str, Entry]]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for label, entry in pairs:
        groups[label].append(entry)
    return groups


def _names(entries: Sequence[Entry]) -> str:
    return _code(_some([shorten(entry.scenario, 50) for entry in entries]))


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMES
    return ", ".join(items[:_MOST_NAMES]) + f", and {more} more" * (more > 0)


def _in_table(text: str) -> str:
    return markdown_code(shorten(_COMMIT.sub(r"\1", text), _LONGEST) or "-")


def _code(text: str) -> str:
    """Foreign text as a code span, in which it can make no link, mention or markup. Not for a table."""
    line = shorten(_COMMIT.sub(r"\1", text), _LONGEST) or "-"
    fence, space = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1), " " * ("`" in line)
    return f"{fence}{space}{line}{space}{fence}"
