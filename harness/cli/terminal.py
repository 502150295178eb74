"""Show text. Text from scenarios and logs stays text: no markup, no control codes."""

import json
import re
import sys
from functools import cache

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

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
