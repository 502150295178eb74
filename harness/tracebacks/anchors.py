"""The lines that can be recognised behind any prefix: headers and frames."""

import re
from dataclasses import dataclass

from harness.tracebacks.model import Frame
from harness.tracebacks.prefixes import Prefix

HEADER = "Traceback (most recent call last):"
_GROUP_HEADER = f"Exception Group {HEADER}"

# Every anchor holds this, even in colour, so text without it can be skipped while no traceback is open.
HINT = re.compile(r'Traceback \(most|File ["\x1b]')

_FRAME = re.compile(r'File "([^"]*)", line (-?\d{1,9}|None)(?:, in ([\w.]+|<[^<>]+>))?')
_GROUP_RULE = re.compile(r"\+(?:-\+)?-{16}")


@dataclass(frozen=True)
class FrameLine:
    prefix: Prefix
    indent: int
    text: str
    frame: Frame | None
    """None for the place of a SyntaxError, which names no function."""


def find_header(line: str) -> tuple[Prefix, str] | None:
    if not line.endswith(HEADER):
        return None
    text = _GROUP_HEADER if line.endswith(_GROUP_HEADER) else HEADER
    before = line.removesuffix(text)
    if text == _GROUP_HEADER and before.endswith("+ "):
        before = before.removesuffix("+ ") + "|"  # The margin of the lines that follow.
    return Prefix.of(before), text


def find_frame(line: str) -> FrameLine | None:
    start = line.rfind('File "')
    if start < 0 or not (found := _FRAME.fullmatch(line, start)):
        return None
    file, number, function = found.groups()
    before = line[:start]
    frame = Frame(file, 0 if number == "None" else int(number), function) if function else None
    return FrameLine(Prefix.of(before), len(before) - len(before.rstrip()), found[0], frame)


def behind_margin(line: str) -> str:
    """Move a rule between the members of an exception group behind their margin, where it ends a message."""
    if line.endswith("-" * 16) and (rule := _GROUP_RULE.search(line)):
        return f"{line[: rule.start()]}| {line[rule.start() :]}"
    return line
