"""Where a message of several lines ends. Python does not mark it, and the log simply goes on."""

import re
from collections import Counter

from harness.tracebacks.anchors import HEADER
from harness.tracebacks.exception_lines import Strength, read_exception
from harness.tracebacks.model import Raised
from harness.tracebacks.prefixes import TIME

_MAX_LINES = 200

# Messages made by the interpreter, which never have a second line.
_ONE_LINE = {
    name: re.compile(pattern)
    for name, pattern in {
        "AttributeError": r"has no attribute '[^']*'(?:\. Did you .*\?)?$",
        "ImportError": r"^cannot import name .*[)?]$|: undefined symbol: \S+$|cannot open shared object file",
        "IndexError": r"out of range$|^pop from |is out of bounds for ",
        "KeyError": r"",  # Always a repr.
        "ModuleNotFoundError": r"^No module named '[^']*'$",
        "NameError": r"is not defined",
        "RecursionError": r"^maximum recursion depth",
        "TypeError": r"\(\) (?:got|missing|takes) |object is not \w+$|^unsupported operand|^cannot unpack"
        r"|not supported between instances|has no len\(\)$",
        "UnboundLocalError": r"local variable",
        "ValueError": r"values to unpack|^invalid literal for|^could not convert string",
        "ZeroDivisionError": r"by zero$",
    }.items()
}
_ONE_LINE_IN_ANY_CLASS = re.compile(r"^\[Errno -?\d+\] |\(\d+ sub-exceptions?\)$")

_LOG_RECORD = re.compile(
    r"""
      \.*\[?(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)\b
    | \([^()]{0,80}pid=\d | \((?:raylet|autoscaler)\b | \[rank\d+\] | \[[IWEF]\d*[ ]
    | \S{1,400}:\d+:\ \w*Warning:
    | .{0,80}\d%(?:\||\ Completed)
    """,
    re.VERBOSE,
)
_NEXT_REPORT = re.compile(
    r"During handling of the above exception|The above exception was the direct cause|\+-[-+]"
    r"|Process \S+:$|Exception in (?:thread|callback) |Exception ignored |Task exception was never"
    r'|Task was destroyed|Call stack:$|Stack \(most recent|"""$'
)


def may_go_on(raised: Raised) -> bool:
    one_line = _ONE_LINE.get(raised.exception)
    return not (one_line and one_line.search(raised.message)) and not _ONE_LINE_IN_ANY_CLASS.search(
        raised.message
    )


def is_log_record(text: str) -> bool:
    return bool(_LOG_RECORD.match(text) or TIME.search(text, 0, 48))


def ends_message(text: str, previous: str) -> bool:
    if is_log_record(text) or _NEXT_REPORT.match(text) or text.endswith(HEADER):
        return True
    # Another exception is part of the message only where it was announced: "backend raised:".
    other = read_exception(text)
    return other is not None and other.strength is Strength.STRONG and not previous.endswith(":")


class Continuation:
    """The further lines of one message, or of several that were printed at once behind one prefix."""

    def __init__(self) -> None:
        self._speakers: list[Raised] = []
        self._lines: list[str] = []

    def join(self, raised: Raised) -> None:
        self._speakers.append(raised)

    def add(self, line: str) -> bool:
        """False once it is full."""
        self._lines.append(line)
        return len(self._lines) < _MAX_LINES

    def certain(self) -> list[str]:
        """With several speakers, a line is certainly each one's only if all are alike and all printed it."""
        if len(set(self._speakers)) > 1:
            return []
        counts = Counter[str]()
        kept = []
        for line in self._lines:
            counts[line] += 1
            if counts[line] % len(self._speakers) == 0:
                kept.append(line)
        return kept
