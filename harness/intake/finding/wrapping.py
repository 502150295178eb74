"""Join the lines of a command that a terminal or a web page broke without a backslash."""

import re
from collections.abc import Mapping

from harness.intake.finding.shell import LONGEST_COMMAND, read_words
from harness.intake.knowledge import Flags

_NARROWEST_TERMINAL = 60
_MOST_LINES = 200
_NEXT_FLAG = re.compile(r"(?>(?:\s*+#[^\n]*+)*)\s*+(?=--[a-z]|-[A-Za-z]{1,3}[ =])")
_NEXT_LINE = re.compile(r"\n[ \t]*+((\S++)[^\n]*+)")
_NEW_COMMAND = re.compile(r"(?:python[\d.]*|vllm|sglang|docker|curl|export|nohup|sudo|\$|[A-Z_]+=.*)$")
_VALUE = re.compile(r"""[\d'"/$~{]|\.\.?/|[\w.-]+/""")


def read_command(text: str, start: int, variables: Mapping[str, str], flags: Flags) -> tuple[list[str], int]:
    """As `read_words`, over as many lines as belong to the command."""
    words, end = read_words(text, start, variables)
    for _ in range(_MOST_LINES):
        if not words or end - start > LONGEST_COMMAND or not text.startswith(("\n", "#"), end):
            break
        following = _NEXT_LINE.match(text, end)
        joint = following and _joint(words[-1], following, _width(text, end), flags)
        if following and joint is not None:
            position = following.start(1)
        elif flag := _NEXT_FLAG.match(text, end):
            position, joint = flag.end(), " "
        else:
            break
        more, end = read_words(text, position, variables)
        if not joint and more:
            words[-1] += more.pop(0)
        words += more
    return words, end


def _width(text: str, end: int) -> int:
    return end - text.rfind("\n", max(0, end - _NARROWEST_TERMINAL - 1), end) - 1


def _joint(last: str, following: re.Match[str], width: int, flags: Flags) -> str | None:
    """What stood between a line's last word and the next line: a space, nothing, or the command's end."""
    line, first = following.groups()
    if first.startswith(("--", "`")) or _NEW_COMMAND.match(first):
        return None
    is_flag = last.startswith("-") and "=" not in last
    whole = (last + first).partition("=")[0].replace("_", "-")
    if is_flag and whole in flags.names:
        return ""
    # Prose that mentions a flag has several words before it.
    goes_on = re.match(r"\S++(?: \S++)? --[a-z]", line) is not None
    alone = line == first and not first.endswith((":", ".")) and first.isascii()
    if is_flag and last.endswith("-") and (goes_on or alone):
        return ""
    if last in ("-m", "serve") or (is_flag and not flags.switch.search(flags.canonical(last))):
        return " " if goes_on or (alone and (_VALUE.match(first) or first.islower())) else None
    if width >= _NARROWEST_TERMINAL and (goes_on or (alone and not is_flag and last.endswith(("/", "-")))):
        return ""
    return None
