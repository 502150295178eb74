"""Read the tracebacks that Python's own layout no longer holds, and write them in that layout again.

They come from IPython, rich or pytest, stand on one line or in a JSON string, or lack their ends. Here only
the order of frames and exceptions counts, and not lines or prefixes. That is too loose for a verdict.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness.tracebacks.lines import HEADER, TIME_OF_DAY, Prefix

LOST = "LostError"
"""Stands for an exception that the report does not show."""

_PATH = r"""[^\s"'`:|()]{1,400}+(?<=\.py)"""
_FRAME = re.compile(
    rf"""
      File[ ]["']?(?P<file>[^"'\n,]{{1,400}}+)["']?,[ ]line[ ](?P<line>\d{{1,7}}),[ ]in[ ](?P<name>[\w.<>]*+)
    | (?<![^\s"'])(?P<file2>{_PATH}):(?P<line2>\d{{1,7}})[,:]?[ ]in[ ](?P<name2>[\w.<>]++)
    | ^(?P<file3>{_PATH})[ ]in[ ](?P<name3>[\w<>]++)(?=\(|$)
    """,
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_CLASS = (
    r"(?>(?:[a-z_]\w{0,60}+\.){0,8})(?:[A-Z]\w{0,60})?(?:Error|Exception|Interrupt|Exit|Failed|Resources)"
)
_RAISED = re.compile(
    rf"""(?:^|(?<=[\s"'\]]))(?<!raise[ ])(?<!except[ ])(?<!,[ ])(?P<name>{_CLASS})
    (?:\([\w.]{{1,80}}\))?(?::[ ](?P<message>[^\n]{{0,1000}})|[ ]*+$
    |(?=[ ]+(?:During|The[ ]above|Traceback)))""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_IPYTHON_HEADER = re.compile(rf"\b({_CLASS}) {{1,200}}Traceback \(most", re.ASCII)
_NEXT_RECORD = re.compile(
    rf"""[ ](?:During[ ]handling|The[ ]above[ ]exception|Traceback[ ]\(most|(?:INFO|WARNING|ERROR)[ :]
        |\[?{TIME_OF_DAY}|\[rank\d|\(\w+[ ]pid=)|["'](?:,[ ]?["']\w+["']:|\}})""",
    re.VERBOSE,
)
_POINTED_AT = re.compile(r"(?:-+> *|\u2771 *)(\d{1,7}) +([^\n]{1,400})")
_RAISING = re.compile(r"""raise ([\w.]*[A-Z]\w*)(?:\(\s*f?(["'])(.{1,300}?)(?:\2|\{|%[sdr]|$))?""")
_LINKS = (
    "During handling of the above exception, another exception occurred:",
    "The above exception was the direct cause of the following exception:",
)
_LINKED_TEXT = re.compile(r"\[([^\[\]\n]{1,400})\]\((?:https?|vscode|file)[^\s()]{1,2000}\)")
_BOX = re.compile("[ \t]*+[\u2500-\u257f]++")
_ESCAPED_BREAK = re.compile(r"(?:\\{1,2}r)?\\{1,2}n")
_REACH = 3000  # Characters from a frame to the next one, or to its exception.
_MOST_FRAMES = 3000


@dataclass(frozen=True)
class _Frame:
    start: int
    end: int
    file: str
    line: int
    function: str


def rewrite_tracebacks(text: str) -> str:
    text = _plain(text)
    frames = [
        _Frame(
            *found.span(),
            found["file"] or found["file2"] or found["file3"],
            int(found["line"] or found["line2"] or 0),
            (found["name"] or found["name2"] or found["name3"] or "<module>").rpartition(".")[2],
        )
        for found in itertools.islice(_FRAME.finditer(text), _MOST_FRAMES)
    ]
    return "\n".join(_lines(text, frames))


def _plain(text: str) -> str:
    lines = (
        _ESCAPED_BREAK.sub("\n", line).replace('\\"', '"').replace("\\'", "'")
        if "\\n" in line and "File " in line
        else line
        for line in _BOX.sub(" ", _LINKED_TEXT.sub(r"\1", text)).split("\n")
    )
    return "\n".join(lines)


def _lines(text: str, frames: list[_Frame]) -> Iterator[str]:
    opened: _Frame | None = None
    for frame, following in itertools.pairwise([*frames, None]):
        assert frame is not None
        stop = following.start if following else len(text)
        after = text[frame.end : min(stop, frame.end + _REACH)]
        if opened is None:
            opened = frame
            yield HEADER
        pointed = _POINTED_AT.search(after)
        raised = next((found for found in _RAISED.finditer(after) if not _is_listed(after, found)), None)
        source = pointed[2].strip() if pointed else _source(text, frame, after[: raised and raised.start()])
        line = frame.line or (int(pointed[1]) if pointed else 0)
        yield f'  File "{frame.file}", line {line}, in {frame.function}'
        yield from [f"    {source}"] * bool(source)
        if raised:
            message = _NEXT_RECORD.split(raised["message"] or "")[0].strip()
            yield raised["name"] + f": {message}" * bool(message)
        elif following is None or stop - frame.end > _REACH or "Traceback (most" in after or "```" in after:
            yield _implied(source, text[max(0, opened.start - _REACH) : opened.start])
        else:
            continue
        opened = None
        yield from (f"\n{link}\n" for link in _LINKS if link in after)


def _is_listed(text: str, found: re.Match[str]) -> bool:
    """IPython and rich list the source around a frame, and a line of it may name a class."""
    start = text.rfind("\n", 0, found.start()) + 1
    return re.match(r"\s*+(?:-+> *|\u2771 *)?\d+ ", text[start : found.start()]) is not None


def _source(text: str, frame: _Frame, after: str) -> str:
    before = text[max(0, frame.start - 300) : frame.start].rpartition("\n")[2]
    rest, *lines = after.split("\n")
    if not lines:  # All is on one line.
        return _NEXT_RECORD.split(re.sub(r" [\^~]{3,}.*", "", rest))[0].strip()
    line = next((line for line in lines if line.strip()), "")
    source = line[Prefix.of(before).end_in(line) or 0 :].strip()
    return "" if source.startswith("```") or re.search(TIME_OF_DAY, source) else source


def _implied(source: str, before: str) -> str:
    """The last line of a traceback that has lost it."""
    if re.match(r"assert\b", source):
        message = re.search(r""", f?(["'])([^{}"']{1,300})""", source)
        return (
            f"AssertionError: {message[2]}" if message and source.endswith(message[1]) else "AssertionError"
        )
    if found := _RAISING.match(source):
        return f"{found[1]}: {found[3]}" if found[3] else found[1]
    return next(reversed(_IPYTHON_HEADER.findall(before)), LOST)
