"""The matrix as Markdown, short enough for a job summary or an issue comment."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from harness.report.cells import Cell
from harness.report.folder import MARK
from harness.report.matrix import Matrix, Row, Table
from harness.report.text import SYMBOLS, counted, shorten, showable, web_address

LONGEST = 60_000  # A GitHub comment may have 65,536 characters.
_MOST_COLUMNS = 8
_MOST_LISTED = 20
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]")
# GitHub finds mentions, references and bare links in the rendered text, where no backslash stops it.
_SUMMONS = re.compile(r"(@|#(?=\d)|:(?=//)|\bwww(?=\.)|\bGH(?=-\d))", re.IGNORECASE)
_WORD_JOINER = "&#8288;"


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
        surprises = counted(len(matrix.surprises), "surprise")
        yield f"**{surprises}.** {counts}. Newest run: {matrix.runs[-1].when}."
    else:
        yield "There are no results yet. Run `repro run 001`."
    yield from _list("Surprises", [_item(*pair, site) for pair in matrix.surprises])
    yield from _list("Emulated and real disagree", [_item(*pair, site) for pair in matrix.disagreements])
    yield from _list("Errors on our side", [_item(*pair, site) for pair in matrix.errors])
    yield from _list("Left out", [_text(problem) for problem in matrix.left_out])
    for table in matrix.tables:
        yield from _table(table, site)


def _list(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield from ("", f"### {heading}", "")
        yield from (f"- {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"- and {len(items) - _MOST_LISTED} more"


def _item(row: Row, cell: Cell, site: str | None) -> str:
    result = cell.shown.result
    where = f"{row.scenario.id} on {result.target or 'Python alone'} {cell.column.day_note}"
    sentences = " ".join([*(flag.sentence for flag in cell.flags), shorten(cell.news, 200)])
    return f"{_verdict(cell, site)}: {_text(where)} ({_hardware(row)}). {_text(sentences, 700)}"


def _table(table: Table, site: str | None) -> Iterator[str]:
    columns = table.columns
    yield from ("", f"### {_text(table.engine)}", "")
    if len(columns) > _MOST_COLUMNS:
        columns = ([column for column in columns if column.is_release] or columns)[-_MOST_COLUMNS:]
        yield from (
            f"{len(columns)} of {len(table.columns)} targets are shown. Observed covers the others too.",
            "",
        )
    yield _line(["Scenario", "Hardware", "Observed", *(_text(column.label) for column in columns)])
    yield _line(["---"] * (3 + len(columns)))
    for row in table.rows:
        scenario = row.scenario
        url = site + scenario.page if site else scenario.url
        name = f"{_link(_text(scenario.id), url)}: {_text(scenario.title)}"
        cells = (_cell(row.cells[column], site) if column in row.cells else "not run" for column in columns)
        yield _line([name, _hardware(row), _text(row.observed, 500), *cells])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _hardware(row: Row) -> str:
    return _text(row.setup.device if row.label == row.setup.hardware else f"{row.label}: {row.setup.device}")


def _cell(cell: Cell, site: str | None) -> str:
    flags = (f"**{flag.word}**" if flag.kind == "surprise" else flag.word for flag in cell.flags)
    return ", ".join([_verdict(cell, site), *flags])


def _verdict(cell: Cell, site: str | None) -> str:
    return _link(f"{SYMBOLS[cell.verdict]} {cell.verdict}", site and site + cell.shown.page)


def _link(label: str, url: str | None) -> str:
    return (
        f"[{label}]({quote(url, safe=':/?#=&%+,;@', errors='replace')})"
        if url and web_address(url)
        else label
    )


def _text(text: str, most: int = 300) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", showable(shorten(text, most)))
    return _SUMMONS.sub(rf"\1{_WORD_JOINER}", escaped)
