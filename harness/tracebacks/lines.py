"""Read one line of a log: its prefix, and whether it is a header, a frame, an exception or a message."""

import enum
import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass

from harness.tracebacks.model import Frame, Raised

# From chunks of a log to clean lines.

_KEPT_AT_EACH_END = 32_768
_GAP = " [...] "
_MAX_LINE = 2 * _KEPT_AT_EACH_END + len(_GAP)

COLOUR_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\(B)")
# Up to the end of tqdm's "[00:01<00:02,  1.50it/s]".
_PROGRESS_BAR = re.compile(r".{0,400}?\d[^\[\]]{0,12} \[[\d:]{5,9}[<,][^\[\]]{0,40}(?:/s|s/)[^\[\]]{0,200}\]")
# Any other bar, where an exception or a header is glued to it.
_PERCENTAGE = re.compile(r"[^:]{0,200}?\d%(?=[\w.]{0,200}(?:Error|Exception)\b|Traceback |  File )")


def clip(line: str) -> str:
    """Keep both ends of a huge line: an exception is at the start, and a header at the end."""
    if len(line) <= _MAX_LINE:
        return line
    return line[:_KEPT_AT_EACH_END] + _GAP + line[-_KEPT_AT_EACH_END:]


class UnfinishedLine:
    """The text since the last newline, in bounded memory. Clipping early does not change the result."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size = 0

    def add(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self._size += len(text)
        if self._size > 2 * _MAX_LINE:
            self._parts, self._size = [self.take()], _MAX_LINE

    def take(self) -> str:
        line = clip("".join(self._parts))
        self._parts, self._size = [], 0
        return line


def pieces(line: str) -> Iterator[tuple[str, bool]]:
    """What a line holds besides colour and progress bars, and whether each piece was written over something.

    A bar ends without a newline, so the next thing that any process prints lands on the same line.
    """
    line = clip(line)
    if "\x1b" in line:
        line = COLOUR_CODE.sub("", line)
    first, *rest = line.rstrip().split("\r")
    if first or not rest:
        yield first.rstrip(), False
    for piece in rest:
        bar = _PROGRESS_BAR.match(piece) or _PERCENTAGE.match(piece)
        if text := piece[bar.end() if bar else 0 :].rstrip():
            yield text, True


# Whatever precedes a header or a frame is its prefix. There is no grammar of prefixes, only of times.

TIME_OF_DAY = r"(?:\d{2,4}[-/]\d\d(?:[-/]\d\d)?[ T_-])?\d\d:\d\d:\d\d(?:[.,:]\d{1,9})?"
TIME = re.compile(TIME_OF_DAY + r"|\d{10}\.\d{1,9}")
_ANY_TIME = "\n"  # The one character that no line holds.


@dataclass(frozen=True)
class Prefix:
    """A prefix with its times wildcarded, so that it is the same on each line of one traceback."""

    key: str

    @classmethod
    def of(cls, text: str) -> "Prefix":
        return cls(TIME.sub(_ANY_TIME, text.rstrip()))

    def end_in(self, line: str) -> int | None:
        """Where this prefix ends in a line that starts with it."""
        position = 0
        for index, literal in enumerate(self.key.split(_ANY_TIME)):
            if index:
                if not (time := TIME.match(line, position)):
                    return None
                position = time.end()
            if not line.startswith(literal, position):
                return None
            position += len(literal)
        return position

    def may_follow(self, header: "Prefix") -> bool:
        """A header can have more than its frames: a message after the prefix, or a torn line before it."""
        return header.key.startswith(self.key) or header.key.endswith(self.key)


# The lines that can be recognised behind any prefix: headers and frames.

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


# Telling `Name: message` from source code and from other output that has the same shape.

_SHAPE = re.compile(r"((?>(?:(?:\w++|<\w++>)\.)*)([^\W\d]\w*+))(\([\w.]++\))?(?::(?: (.*))?)?", re.DOTALL)
_TELLING_NAME = re.compile(r"Exception|_*[A-Z]\w*(?:Error|Exception|Exit|Interrupt|Warning|Iteration)")
_GROUP_NAMES = ("ExceptionGroup", "BaseExceptionGroup")
_OTHER_OUTPUT = frozenset({"Aborted", "Debug", "Hint", "Info", "Killed", "Note", "Terminated", "Warning"})
_ANNOTATED_ASSIGNMENT = re.compile(r"""[\w.\[\], |"']+ = """)
_RAISE = re.compile(r"raise (?>(?:\w+\.)*)([A-Z]\w*|\w+(?=\())")


class Strength(enum.Enum):
    STRONG = enum.auto()
    """Can only be an exception."""
    WEAK = enum.auto()
    """A capitalised word. It is the exception only if the traceback would otherwise have none."""


@dataclass(frozen=True)
class ExceptionLine:
    raised: Raised
    strength: Strength


def raised_in(source: str) -> str | None:
    """The class that a line of source raises."""
    return found[1] if (found := _RAISE.match(source)) else None


def read_exception(
    text: str, raised: Container[str] = (), *, flat: bool = False, source_due: bool = False
) -> ExceptionLine | None:
    """`flat`: indentation does not rule out source code. `source_due`: a frame's source has yet to come."""
    if not (found := _SHAPE.fullmatch(text)):
        return None
    dotted, name, cause, message = found.groups(default="")
    capitalised = name.lstrip("_")[:1].isupper() and not name.isupper()
    telling = _TELLING_NAME.fullmatch(name) or name in _GROUP_NAMES
    if cause and not (telling and message):
        return None  # A call.
    if telling:
        strength = Strength.STRONG
    elif flat and _ANNOTATED_ASSIGNMENT.match(message):
        return None
    elif flat and source_due and not message and name not in raised:
        # `torch.Tensor` alone could be a line of source, and `_queue.Empty` alone an exception.
        if dotted == name or not capitalised:
            return None
        strength = Strength.WEAK
    elif name in raised or (dotted != name and (capitalised or name.endswith(("error", "timeout")))):
        strength = Strength.STRONG
    elif capitalised and name not in _OTHER_OUTPUT:
        strength = Strength.WEAK
    else:
        return None
    return ExceptionLine(Raised(dotted + cause, message), strength)


# Where a message of several lines ends. Python does not mark it, and the log simply goes on.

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
