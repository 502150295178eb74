"""A comparison as text, Markdown or JSON."""

import json
from collections.abc import Callable, Iterator

from harness.report.diff import KINDS, Change, Comparison, Kind
from harness.report.runners import IDLE_HEADING
from harness.report.text import counted, markdown_code, markdown_text, shorten, showable
from harness.results.model import Result, StoredResult

FORMAT = 1
_HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "new-failure": "New failures",
    "fix": "Fixes",
    "stopped": "Stopped running",
    "new-error": "New errors",
    "started": "Started running",
}
_MOST_DIFFERENCES = 8
_MOST_ROWS = 100  # Of each kind: a job summary is limited in size.
_LONGEST_REASON = 300


def as_text(comparison: Comparison) -> str:
    lines = []
    for heading, changes in _sections(comparison):
        lines.append(heading)
        for change in changes:
            lines.append(f"  {_cell(change)}: {_verdict(change.old)} -> {_verdict(change.new)}")
            lines += [f"    {line}" for line in _explanation(change)]
        lines.append("")
    if idle := comparison.idle_runners:
        lines += [f"{IDLE_HEADING} ({len(idle)})", *(f"  {runner}" for runner in idle), ""]
    return showable("\n".join([*lines, _closing(comparison), ""]))


def as_markdown(comparison: Comparison) -> str:
    lines = ["## What changed", "", _closing(comparison), ""]
    if idle := comparison.idle_runners:
        items = (f"- {markdown_text(str(runner), 600)}" for runner in idle[:_MOST_ROWS])
        lines += [f"### {IDLE_HEADING} ({len(idle)})", "", *items, ""]
    for heading, changes in _sections(comparison):
        lines += [f"### {heading}", "", "| Cell | Before | Now | Why |", "|---|---|---|---|"]
        for change in changes[:_MOST_ROWS]:
            why = "<br>".join(map(markdown_code, _explanation(change)))
            name = markdown_code(_cell(change))
            lines.append(f"| {name} | {_verdict(change.old)} | {_verdict(change.new)} | {why} |")
        lines += ["", *[f"And {len(changes) - _MOST_ROWS} more.", ""] * (len(changes) > _MOST_ROWS)]
    return showable("\n".join(lines))


def as_json(comparison: Comparison) -> str:
    document = {
        "format": FORMAT,
        "counts": {kind: len(comparison.of_kind(kind)) for kind in KINDS},
        "unchanged": comparison.unchanged,
        "changes": [
            {
                "kind": change.kind,
                **_fields(change.result, "scenario", "variant", "target", "emulated", "device_model"),
                "profile": change.result.profile,
                "old": _side(change.old),
                "new": _side(change.new),
                "differences": list(change.differences),
                "culprits": list(change.culprits),
            }
            for change in comparison.changes
        ],
        "idle_runners": [runner.as_json() for runner in comparison.idle_runners],
    }
    return json.dumps(document, indent=2) + "\n"


FORMATS: dict[str, Callable[[Comparison], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def _sections(comparison: Comparison) -> Iterator[tuple[str, list[Change]]]:
    for kind in KINDS:
        if changes := comparison.of_kind(kind):
            yield f"{_HEADINGS[kind]} ({len(changes)})", changes


def _closing(comparison: Comparison) -> str:
    counts = f"{counted(len(comparison.changes), 'cell')} changed, and {comparison.unchanged:,} did not."
    return counts + " No cell ran on the new side." * (not comparison.ran)


def _cell(change: Change) -> str:
    result = change.result
    emulated = "emulated" * (result.emulated and result.variant != "emulated")
    variant = ", ".join(
        filter(None, (result.variant, emulated, result.device_model, result.hardware.profile))
    )
    day = f" as of {result.as_of}" if result.as_of else ""
    return shorten(f"{result.scenario} [{variant}] {result.target}{day}", _LONGEST_REASON)


def _verdict(stored: StoredResult | None) -> str:
    if stored is None:
        return "no result"
    result = stored.result
    return f"{result.verdict} (flaky: {result.counts})" if result.flaky else result.verdict


def _explanation(change: Change) -> Iterator[str]:
    if change.new:
        expected = f"Expected {change.result.expected}. " * change.result.surprise
        yield shorten(expected + change.result.reason, _LONGEST_REASON)
    yield from change.culprits
    if change.differences:
        more = len(change.differences) - _MOST_DIFFERENCES
        yield f"Also changed: {', '.join(change.differences[:_MOST_DIFFERENCES])}" + (
            f", and {more} more" * (more > 0)
        )


def _side(stored: StoredResult | None) -> dict[str, object] | None:
    if stored is None:
        return None
    return {
        **_fields(stored.result, "target", "verdict", "expected", "surprise", "flaky", "reason"),
        "started": stored.result.started.isoformat(),
        "path": str(stored.folder),
    }


def _fields(result: Result, *names: str) -> dict[str, object]:
    return {name: getattr(result, name) for name in names}
