"""Show text. Text from scenarios and logs stays text: no markup, no control codes."""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


def print_warning(message: str) -> None:
    make_console(stderr=True).print(plain("warning: ", "bold yellow") + plain(message))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


# Progress on standard error: one live line on a terminal, and plain lines elsewhere.

_SECONDS_BETWEEN_LINES = 10
_WORTH_A_TIME = 2


def say(console: Console, *parts: Text) -> None:
    """Print one line. Laying it out takes rich a millisecond, which only a terminal has any use for."""
    if console.is_terminal:
        console.print(*parts, sep="")
    else:
        console.file.write("".join(part.plain for part in parts) + "\n")
        console.file.flush()


class _Voice(threading.local):
    """What one thread is doing."""

    tag = ""
    in_background = False
    depth = 0


class TerminalProgress(Progress):
    def __init__(self, *, side_by_side: bool = False, live: bool = True) -> None:
        """Where cells run side by side, each line says whose it is."""
        self._console = make_console(stderr=True)
        self._side_by_side = side_by_side
        self._is_live = (
            live and sys.stderr.isatty() and not self._console.is_dumb_terminal and not side_by_side
        )
        self._voice = _Voice()
        self._detail = ""
        self._last_line = time.monotonic()
        self._warned: set[str] = set()

    def heading(self, text: str) -> None:
        say(self._console, plain(text, "bold"))

    def note(self, text: str) -> None:
        say(self._console, plain(f"  {self._voice.tag}{text}"))
        self._last_line = time.monotonic()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._console.print(plain("warning: ", "bold yellow") + plain(text))

    def detail(self, text: str) -> None:
        if self._is_live and not self._voice.in_background:
            self._detail = text
        elif not self._is_live and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self.note(f"  {plain(text).plain[:160]}")

    @contextmanager
    def cell(self, tag: str, title: str | None) -> Iterator[None]:
        if title:
            self.heading(f"[{tag}] {title}")
        self._voice.in_background = title is None
        self._voice.tag = f"[{tag}] " * (self._side_by_side or title is None)
        try:
            yield
        finally:
            self._voice.tag, self._voice.in_background = "", False

    @contextmanager
    def task(self, title: str) -> Iterator[None]:
        self.note(title)
        started = time.monotonic()
        with self._live_line(title, started):
            self._voice.depth += 1
            try:
                yield
            finally:
                self._voice.depth -= 1
        if (seconds := time.monotonic() - started) >= _WORTH_A_TIME:
            self.note(f"{title}: done in {seconds:.0f} s")

    def _live_line(self, title: str, started: float) -> AbstractContextManager[object]:
        if not self._is_live or self._voice.in_background or self._voice.depth:
            return nullcontext()
        self._detail = title
        spinner = Spinner("dots")

        def draw() -> Spinner:
            line = plain(f"{time.monotonic() - started:.0f} s  {self._detail}".expandtabs(1), "dim")
            line.truncate(self._console.width - 3, overflow="ellipsis")
            spinner.update(text=line)
            return spinner

        return Live(
            console=self._console, get_renderable=draw, transient=True, redirect_stdout=sys.stdout.isatty()
        )
