"""Split one pasted command into words.

shlex cannot do this: a command in prose has no marked end, and its quotes and backslashes may be damaged.
"""

import re
from collections.abc import Mapping

from harness.intake import marks

LONGEST_COMMAND = 200_000
_LONGEST_VALUE = 2000
_MOST_EXPANSIONS = 100

_EXPANSION = r"""
    \$\{(?P<braced>[A-Za-z_]\w*+)(?::?[-=](?P<default>[^{}\n]{0,200}+))?\}
  | \$(?P<bare>[A-Za-z_]\w*+|\d) | \$\((?P<kubernetes>[A-Z_][A-Z0-9_]*+)\)
  | (?P<output>\$\((?>(?:[^()\n]|\([^()\n]{0,200}+\)){0,400})\))
"""
_PIECE = re.compile(
    rf"""
    (?P<gap>[ \t]++ | \\[ \t]*+\n\s*+ | (?<=\s)\\[ \t]++ | (?<=\s)[\^`]\n(?=\s++-))
  | '(?P<single>[^']*+)' | "(?P<double>(?>(?:[^"\\]++|\\.)*))" | \\(?P<escaped>.)
  | {_EXPANSION}
  | <(?P<blank>[A-Za-z][\w /-]{{0,40}}+)>
  | (?P<plain>\{{\{{[^{{}}\n]{{0,200}}+\}}\}} | \{{"[^\s'$]{{1,2000}}+(?<=\}}) | (?<!\s)\#
      | (?>(?:(?!(?<=\s)\d>)[^\s'"\\$`;&|<>()\#\u3001\u3002\uff08\uff09\uff0c\uff1a\uff1b])+) | \$)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\(?P<escaped>["\\$`\n]) | {_EXPANSION}""", re.VERBOSE | re.ASCII)


def read_words(text: str, start: int, variables: Mapping[str, str]) -> tuple[list[str], int]:
    """Give the words from `start`, and where they end: at a line's end, an operator or an unclosed quote."""
    words: list[str] = []
    pieces: list[str] = []
    position, limit = start, start + LONGEST_COMMAND
    budget = iter(range(_MOST_EXPANSIONS))

    def expand(found: re.Match[str]) -> str:
        return _expand(found, variables if found["escaped"] or next(budget, None) is not None else {})

    while found := _PIECE.match(text, position, limit):
        if found["gap"]:
            # A backslash may join two halves of a word, but before a flag a space was lost.
            if found[0] != "\\\n" or text.startswith("-", found.end()):
                words += ["".join(pieces)] if pieces else []
                pieces = []
        elif found["double"] is not None:
            pieces.append(_IN_DOUBLE_QUOTES.sub(expand, found["double"]))
        elif found["single"] is not None:
            pieces.append(found["single"])
        elif found["blank"]:
            pieces.append(marks.variable(re.sub(r"\W", "_", found["blank"]).upper()))
        elif found["plain"]:
            pieces.append(found["plain"])
        elif (value := expand(found)).startswith("-") and not pieces:
            *whole, last = value.split()  # A variable that holds several flags.
            words += whole
            pieces.append(last)
        else:
            pieces.append(value)
        position = found.end()
    return [*words, "".join(pieces)] if pieces else words, position


def _expand(found: re.Match[str], variables: Mapping[str, str]) -> str:
    if found["escaped"]:
        return found["escaped"].replace("\n", "")
    if found["output"]:
        return marks.variable("COMMAND_OUTPUT")
    name = found["braced"] or found["bare"] or found["kubernetes"]
    value = variables.get(name, found["default"])
    if value is None or len(value) > _LONGEST_VALUE:
        return marks.variable(f"ARGUMENT_{name}" if name.isdecimal() else name)
    return str(value)
