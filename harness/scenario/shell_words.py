"""Split a step's shell text into its commands and their words, well enough to see which flags each has."""

import re
from collections.abc import Iterator, Mapping

_TOKEN = re.compile(
    r"""
    (?P<comment>(?<![^\s;&|(])\#[^\n]*)
  | (?P<joint>\\\n)
  | <<-?[ \t]*["']?(?P<document>\w+)["']?
  | (?P<gap>[ \t]+ | [<>]& | &>)
  | (?P<end>[\n;&|()])
  | '(?P<single>[^']*)'
  | "(?P<double>(?>(?:[^"\\]|\\.)*))"
  | \\(?P<escaped>.)
  | (?P<inner>\$\((?>(?:[^()]|\([^()]*+\))*)\) | `[^`]*`)
  | (?P<variable>\$\w+ | \$\{[^}]*\})
  | (?P<plain>[^\s;&|()<>'"\\$`]+ | .)
    """,
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def read_commands(text: str, variables: Mapping[str, str]) -> Iterator[list[str]]:
    """Variables are expanded if they are given or assigned in the text. A here-document is one word."""
    known = dict(variables)
    words, position, documents = [""], 0, list[str]()
    text += "\n"
    while token := _TOKEN.match(text, position):
        position, kind = token.end(), token.lastgroup
        if kind == "end":
            while token[0] == "\n" and documents:
                closing = re.compile(rf"^\t*{documents.pop(0)}$|\Z", re.MULTILINE).search(text, position)
                assert closing
                words.append(text[position : closing.start()])
                position = closing.end()
            if command := [word for word in words if word]:
                known |= _assigned(command)
                yield command
            words = [""]
        elif kind == "gap":
            words.append("")
        elif kind == "document":
            documents.append(token[kind])
        elif kind == "double":
            words[-1] += _expand(re.sub(r'\\(?:\n|(["\\]))', r"\1", token[kind]), known)
        elif kind == "variable":
            value = _expand(token[kind], known)
            first, *others = [value] if _ASSIGNMENT.match(words[-1]) else re.split(r"\s+", value)
            words[-1:] = [words[-1] + first, *others]
        elif kind not in (None, "comment", "joint"):
            words[-1] += token[kind]


def _expand(text: str, known: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: known.get(found[1] or found[2], found[3] or found[0]), text)


def _assigned(command: list[str]) -> dict[str, str]:
    """Those before a program's name are the program's alone."""
    found = [_ASSIGNMENT.fullmatch(word) for word in command[command[0] == "export" :]]
    return {match[1]: match[2] for match in found if match} if all(found) else {}
