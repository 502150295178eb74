"""The matrix's tables as a page has them. Their size follows the results, and not rows times columns."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from harness.report.cells import MatrixCell
from harness.report.columns import Column
from harness.report.matrix import Row, Table
from harness.report.runs import Run

_MOST_CELLS = 2_500  # In a larger table, neighbouring cells that have not run are joined.


class GridRow(NamedTuple):
    row: Row
    cells: Markup
    words: str
    """For the search box. Each line has the words that the same cells share, and cells name their lines."""


class Grid(NamedTuple):
    table: Table
    rows: list[GridRow]


class Style(NamedTuple):
    text: Markup
    digest: str
    """By which the page's security policy allows it."""


class Grids:
    def __init__(self, tables: Sequence[Table], root: str, words: Callable[[Run], str] | None = None) -> None:
        """`root` leads from the page to the top of the site. `words` gives those of a failure."""
        self._root = root
        self._words = words
        self._spans: set[int] = set()
        self.grids = [self._grid(table) for table in tables]

    @property
    def style(self) -> Style | None:
        """The widths of joined cells."""
        text = "".join(f'.grid [colspan="{span}"]{{--span:{span}}}' for span in sorted(self._spans))
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        return Style(Markup(text), digest) if text else None

    def _grid(self, table: Table) -> Grid:
        places = {column: place for place, column in enumerate(table.columns)}
        joins = len(places) * len(table.rows) > _MOST_CELLS
        rows = []
        for row in table.rows:
            words, lines = self._index(row)
            rows.append(GridRow(row, Markup("".join(self._cells(row, places, lines, joins))), words))
        return Grid(table, rows)

    def _index(self, row: Row) -> tuple[str, dict[MatrixCell, list[int]]]:
        having = defaultdict(list)
        for cell in row.cells.values():
            texts = map(self._words, cell.failures) if self._words else ()
            for word in dict.fromkeys(word for text in texts for word in text.split()):
                having[word].append(cell)
        shared = defaultdict(list)
        for word, cells in having.items():
            shared[tuple(cells)].append(word)
        lines = defaultdict(list)
        for number, sharing in enumerate(shared):
            for cell in sharing:
                lines[cell].append(number)
        return "\n".join(map(" ".join, shared.values())), lines

    def _cells(
        self, row: Row, places: dict[Column, int], lines: dict[MatrixCell, list[int]], joins: bool
    ) -> Iterator[str]:
        """With thousands of cells, what each one emits is kept small."""
        reached = 0
        for place, cell in sorted((places[column], cell) for column, cell in row.cells.items()):
            yield self._gap(place - reached, joins)
            reached = place + 1
            kinds = "".join(f" {flag.kind}" for flag in cell.flags)
            words = f' data-words="{" ".join(map(str, lines[cell]))}"' if cell in lines else ""
            yield f'<td class="{cell.verdict}{kinds}"{words}>'
            yield f'<a href="{self._root}{cell.shown.page}">{cell.verdict}'
            for kind, word, sentence, _ in cell.flags:
                yield f' <small class="{kind}" title="{escape(sentence)}">{escape(word)}</small>'
            yield "</a></td>\n"
        yield self._gap(len(places) - reached, joins)

    def _gap(self, span: int, joins: bool) -> str:
        if not joins or span < 2:
            return '<td class="not-run">not run</td>\n' * span
        self._spans.add(span)
        return f'<td class="not-run" colspan="{span}"><span>not run</span></td>\n'
