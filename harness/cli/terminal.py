"""Show text and progress. Text from scenarios and logs stays text: no markup, no control codes."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from rich import box
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from harness.progress import Progress
from harness.redaction import Redactor

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 10
_WORTH_A_TIME = 2
_UNLIMITED_WIDTH = 10_000


@cache
def _redactor() -> Redactor:
    return Redactor.for_user()


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL_CHARACTERS.sub("", _redactor().text(str(text))), style)


def make_console(*, stderr: bool = False) -> Console:
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, highlight=False, soft_wrap=True, width=None if on_terminal else _UNLIMITED_WIDTH
    )


def make_table(*headings: str) -> Table:
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def print_error(message: str) -> None:
    make_console(stderr=True).print(plain("error: ", "bold red") + plain(message))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


class TerminalProgress(Progress):
    """Progress on standard error: one live line on a terminal, and plain lines elsewhere."""

    def __init__(self) -> None:
        self._console = make_console(stderr=True)
        self._is_live = sys.stderr.isatty() and not self._console.is_dumb_terminal
        self._tasks: list[tuple[str, float]] = []
        self._detail = ""
        self._last_line = time.monotonic()
        self._warned: set[str] = set()
        self._spinner = Spinner("dots")

    def heading(self, text: str) -> None:
        self._console.print(plain(text, "bold"))

    def note(self, text: str) -> None:
        self._console.print(plain(f"  {text}"))
        self._last_line = time.monotonic()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._console.print(plain("warning: ", "bold yellow") + plain(text))

    def detail(self, text: str) -> None:
        self._detail = text
        if not self._is_live and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self.note(f"  {plain(text).plain[:160]}")

    @contextmanager
    def task(self, title: str) -> Iterator[None]:
        self.note(title)
        started = time.monotonic()
        self._tasks.append((title, started))
        self._detail = ""
        try:
            if self._is_live and len(self._tasks) == 1:
                with Live(
                    console=self._console, get_renderable=self._status, transient=True, redirect_stdout=False
                ):
                    yield
            else:
                yield
        finally:
            self._tasks.pop()
        if (seconds := time.monotonic() - started) >= _WORTH_A_TIME:
            self.note(f"{title}: done in {seconds:.0f} s")

    def _status(self) -> Spinner:
        title, started = self._tasks[-1]
        line = plain(f"{time.monotonic() - started:.0f} s  {self._detail or title}".expandtabs(1), "dim")
        line.truncate(self._console.width - 3, overflow="ellipsis")
        self._spinner.update(text=line)
        return self._spinner
