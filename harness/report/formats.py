"""The matrix as one document: Markdown, JSON or JUnit."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.report.cells import MatrixCell
from harness.report.folder import MARK
from harness.report.matrix import Matrix, Row, Table
from harness.report.news import NEWS_NOUNS
from harness.report.night_records import UNVERIFIED_HEADING
from harness.report.runners import IDLE_HEADING
from harness.report.runs import rerun_command
from harness.report.text import SYMBOLS, counted, markdown_text, shorten, showable, web_address

# The matrix as JSON, format 1.

FORMAT = 1


def as_json(matrix: Matrix, site: str | None) -> str:
    document = {
        "generator": MARK,
        "format": FORMAT,
        "counts": matrix.counts,
        "surprises": len(matrix.surprises),
        "news": [
            {"kind": kind, **_place(row), **_json_news(item.cell, matrix, site or "")}
            for kind, pairs in matrix.news.items()
            for row, item in pairs
        ],
        "flaky": len(matrix.flaky),
        "unverified": len(matrix.unverified),
        "idle_runners": [runner.as_json() for runner in matrix.idle_runners],
        "rows": [
            {"engine": table.engine, **_place(row), "title": row.scenario.title, "observed": row.observed}
            for table in matrix.tables
            for row in table.rows
        ],
        "cells": [_json_cell(row, cell, site or "") for row, cell in matrix.cells()],
        "searches": [search.model_dump(mode="json") for search in matrix.searches],
        "left_out": matrix.left_out,
    }
    return json.dumps(document, indent=2) + "\n"


def _place(row: Row) -> dict[str, object]:
    setup = row.setup
    return {
        "scenario": row.scenario.id,
        "variant": setup.variant,
        "emulated": setup.emulated,
        "device_model": setup.device_model or None,
        "profile": setup.profile or None,
        "architecture": setup.architecture or None,
        "backend": setup.backend or None,
        "changes": setup.changes or None,
    }


def _json_news(cell: MatrixCell, matrix: Matrix, site: str) -> dict[str, object]:
    return {
        "target": cell.shown.facts.target,
        "since": cell.since.started.isoformat(),
        "culprits": matrix.culprits(cell),
        "page": site + cell.shown.page,
    }


def _json_cell(row: Row, cell: MatrixCell, site: str) -> dict[str, object]:
    run, result = cell.shown, cell.shown.result
    return {
        **_place(row),
        "target": result.target,
        "as_of": run.as_of and run.as_of.isoformat(),
        "is_release": cell.column.is_release,
        "verdict": result.verdict,
        "expected": result.expected,
        "surprise": result.surprise,
        "reason": result.reason,
        "flags": {flag.kind: flag.sentence for flag in cell.flags},
        "started": run.started.isoformat(),
        "seconds": result.seconds,
        "runs": len(cell.runs),
        "command": rerun_command(run),
        "path": str(run.folder),
        "page": site + run.page,
    }


# The matrix as JUnit XML: a suite for each scenario, and a test for each cell. A surprise is a failure.

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(matrix: Matrix, site: str | None) -> str:
    root = Element("testsuites", name="Repro Matrix")
    suites = {name: SubElement(root, "testsuite", name=name) for name in matrix.scenarios}
    for row, cell in matrix.cells():
        suites[row.scenario.id].append(_case(row, cell, site))
    if matrix.left_out:
        suite = SubElement(root, "testsuite", name="left out")
        for problem in matrix.left_out:
            SubElement(
                SubElement(suite, "testcase", classname="left out", name=problem), "error", message=problem
            )
    for element in (root, *root):
        element.attrib |= {total: str(len(element.findall(f".//{tag}"))) for total, tag in _TOTALS.items()}
    indent(root)
    return showable(f'<?xml version="1.0" encoding="utf-8"?>\n<!-- {MARK} -->\n{tostring(root, "unicode")}\n')


def _case(row: Row, cell: MatrixCell, site: str | None) -> Element:
    result = cell.shown.result
    # CI servers keep a test's history under its name, so these words must not change.
    day = "as of each run" if cell.column.day == "nightly" else cell.column.day_note
    name = " ".join(filter(None, (result.target, day, f"[{row.label}: {row.setup.device}]")))
    case = Element("testcase", classname=row.scenario.id, name=name, time=f"{result.seconds:.3f}")
    if cell.flag("surprise"):
        failure = SubElement(case, "failure", message=f"{result.verdict}, expected {result.expected}")
        sighting = result.deciding and result.deciding.sighting
        failure.text = result.reason + (f"\n\n{sighting.text}" if sighting else "")
    elif result.verdict == "error" or cell.flag("later-error"):
        SubElement(case, "error", message=shorten(cell.news, 300)).text = cell.news
    elif not cell.shown.is_about_engine:
        SubElement(case, "skipped", message=f"{result.verdict}: {shorten(result.reason, 300)}")
    lines = [
        f"{result.verdict}: {result.reason}",
        *(flag.sentence for flag in cell.flags),
        rerun_command(cell.shown),
        *([site + cell.shown.page] if site else []),
    ]
    SubElement(case, "system-out").text = "\n".join(lines)
    return case


# The matrix as Markdown, short enough for a job summary or an issue comment.

LONGEST = 60_000  # A GitHub comment may have 65,536 characters.
_MOST_COLUMNS = 8
_MOST_LISTED = 20


def as_markdown(matrix: Matrix, site: str | None) -> str:
    lines, length = [], 0
    for line in _lines(matrix, site):
        length += len(line.encode()) + 1
        if length > LONGEST:
            lines += ["", "**Cut here, to fit a comment.** The site has the rest."]
            break
        lines.append(line)
    return "\n".join(lines) + "\n"


def _lines(matrix: Matrix, site: str | None) -> Iterator[str]:
    yield from (f"<!-- {MARK} -->", "## Repro Matrix", "")
    if matrix.runs:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in matrix.counts.items())
        kinds = [counted(len(pairs), *NEWS_NOUNS[kind]) for kind, pairs in matrix.news.items()]
        kinds += [counted(len(matrix.flaky), "flaky cell")] * bool(matrix.flaky)
        sentences = filter(None, (", ".join(kinds), counts, f"Newest run: {matrix.runs[-1].when}"))
        yield f"**{matrix.alarm or '0 surprises'}.** {'. '.join(sentences)}."
    else:
        yield "There are no results yet. Run `repro run 001`."
    yield from _list(IDLE_HEADING, [markdown_text(str(runner), 600) for runner in matrix.idle_runners])
    if matrix.news:
        yield from ("", "### Surprises" if matrix.surprises else "### Changes")
    for kind, pairs in matrix.news.items():
        items = [_item(row, item.cell, site, matrix.culprits(item.cell)) for row, item in pairs]
        yield from _list(f"{NEWS_NOUNS[kind][1].capitalize()} ({len(pairs)})", items, level=4)
    yield from _list("Flaky", [_item(*pair, site) for pair in matrix.flaky])
    yield from _list(UNVERIFIED_HEADING, [_item(*pair, site) for pair in matrix.unverified])
    yield from _list("Emulated and real disagree", [_item(*pair, site) for pair in matrix.disagreements])
    yield from _list("Errors on our side", [_item(*pair, site) for pair in matrix.errors])
    yield from _list("Left out", [markdown_text(problem) for problem in matrix.left_out])
    for table in matrix.tables:
        yield from _table(table, site)


def _list(heading: str, items: Sequence[str], level: int = 3) -> Iterator[str]:
    if items:
        yield from ("", f"{'#' * level} {heading}", "")
        yield from (f"- {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"- and {len(items) - _MOST_LISTED} more"


def _item(row: Row, cell: MatrixCell, site: str | None, culprits: Sequence[str] = ()) -> str:
    where = f"{row.scenario.id} on {cell.shown.facts.target or 'Python alone'} {cell.column.day_note}"
    sentences = " ".join([*(flag.sentence for flag in cell.flags), shorten(cell.news, 200)])
    found = "".join(f" **{markdown_text(culprit)}**" for culprit in culprits)
    subject = f"{_verdict(cell, site)}: {markdown_text(where)} ({_hardware(row)})"
    return f"{subject}.{found} {markdown_text(sentences, 700)}"


def _table(table: Table, site: str | None) -> Iterator[str]:
    columns = table.columns
    yield from ("", f"### {markdown_text(table.engine)}", "")
    if len(columns) > _MOST_COLUMNS:
        latest = [column for column in columns if column.follows == "latest"][-1:]
        releases = [column for column in columns if column.is_release]
        columns = (releases + latest if releases else columns)[-_MOST_COLUMNS:]
        yield from (
            f"{len(columns)} of {len(table.columns)} targets are shown. Observed covers the others too.",
            "",
        )
    yield _line(["Scenario", "Hardware", "Observed", *(markdown_text(column.label) for column in columns)])
    yield _line(["---"] * (3 + len(columns)))
    for row in table.rows:
        scenario = row.scenario
        url = site + scenario.page if site else scenario.url
        name = f"{_link(markdown_text(scenario.id), url)}: {markdown_text(scenario.title)}"
        cells = (
            _markdown_cell(row.cells[column], site) if column in row.cells else "not run"
            for column in columns
        )
        yield _line([name, _hardware(row), markdown_text(row.observed, 500), *cells])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _hardware(row: Row) -> str:
    return markdown_text(
        row.setup.device if row.label == row.setup.hardware else f"{row.label}: {row.setup.device}"
    )


def _markdown_cell(cell: MatrixCell, site: str | None) -> str:
    flags = (f"**{flag.word}**" if flag.kind == "surprise" else flag.word for flag in cell.flags)
    return ", ".join([_verdict(cell, site), *flags])


def _verdict(cell: MatrixCell, site: str | None) -> str:
    return _link(f"{SYMBOLS[cell.verdict]} {cell.verdict}", site and site + cell.shown.page)


def _link(label: str, url: str | None) -> str:
    return (
        f"[{label}]({quote(url, safe=':/?#=&%+,;@', errors='replace')})"
        if url and web_address(url)
        else label
    )


class Format(NamedTuple):
    file_name: str
    write: Callable[[Matrix, str | None], str]
    """Takes the address of the published site, with its last slash, if there is one."""


FORMATS = {
    "markdown": Format("matrix.md", as_markdown),
    "json": Format("matrix.json", as_json),
    "junit": Format("junit.xml", as_junit),
}
