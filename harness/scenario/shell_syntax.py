"""Parse shell text into pipelines, commands and redirections, each with its place in the text."""

import re
import shlex
from dataclasses import dataclass, field

_NESTED = r"""\$\((?>(?:'[^']*'|[^()]|\((?>(?:[^()]|\([^()]*+\))*)\))*)\) | \$\{[^}]*\} | `[^`]*`"""
_WORD = rf"""(?>(?: '[^']*' | "(?>(?:\\.|{_NESTED}|[^"\\])*)" | \\. | {_NESTED}
    | [<>]\((?>(?:[^()]|\([^()]*+\))*)\) | [^\s;&|()<>'"\\`] )+)"""
_TOKEN = re.compile(
    rf"""(?>(?:[ \t\r]|\\\n)*) (?>(?:\#[^\n]*)?)
    (?: (?P<redirection>(?P<number>\d?)(?P<arrow>&>>?|<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())
            (?>(?:[ \t]|\\\n)*)(?P<target>{_WORD}))
      | (?P<arithmetic>\(\((?>(?:[^()]|\([^()]*+\))*)\)\))
      | (?P<operator>&&|\|\||\|&|;;|[\n;&|()]|\Z)
      | (?P<word>{_WORD}) )""",
    re.VERBOSE | re.DOTALL,
)
SUBSTITUTION = re.compile(_NESTED, re.VERBOSE)
_CLOSERS = {"(": ")", "{": "}", "if": "fi", **dict.fromkeys(("for", "while", "until"), "done")}
_WITHIN_COMPOUNDS = ("then", "else", "elif", "do", "!")


@dataclass(frozen=True)
class Piece:
    """A part of the text, as it is written."""

    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        """Without its quotes. Nothing is expanded."""
        try:
            return " ".join(shlex.split(self.text))
        except ValueError:
            return self.text


@dataclass(frozen=True)
class Redirection:
    whole: Piece
    number: str
    arrow: str
    target: Piece


@dataclass
class Command:
    start: int
    end: int
    words: list[Piece] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    body: "list[Pipeline]" = field(default_factory=list)
    """Of a group, a loop or a branch."""
    documents: list[str] = field(default_factory=list)
    """The text of its here-documents."""
    after: Piece = Piece("", 0)
    """The operator that ends it."""


Pipeline = list[Command]


def parse(text: str) -> list[Pipeline]:
    """Raises ValueError for text that is not understood."""
    return _Parser(text).pipelines(closer="")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._documents: list[tuple[str, Command]] = []

    def pipelines(self, closer: str) -> list[Pipeline]:
        found: list[Pipeline] = []
        while (text := self._peek().text) != closer:
            if text == "":
                raise ValueError(f"{closer} is missing")
            if text in ("\n", ";", ";;", ")", *_WITHIN_COMPOUNDS):  # A lone ) ends a pattern of `case`.
                self._take()
            elif text == "function":  # With its name.
                self._take()
                self._take()
            else:
                found.append(self._pipeline())
        self._take()
        return found

    def _pipeline(self) -> Pipeline:
        commands = [self._command()]
        while commands[-1].after.text in ("|", "|&"):
            while self._peek().text == "\n":
                self._take()
            commands.append(self._command())
        return commands

    def _command(self) -> Command:
        first = self._peek()
        command = Command(first.start, first.start)
        if is_compound := first.text in _CLOSERS:
            self._take()
            command.body = self.pipelines(_CLOSERS[first.text])
            command.end = self._position
        while (token := self._token())["operator"] is None:
            if is_compound and token["word"]:  # The end of an outer compound, or a function's body.
                return command
            piece = self._take()
            command.end = piece.end
            if token["word"]:
                command.words.append(piece)
            elif token["redirection"]:
                target = Piece(token["target"], token.start("target"))
                command.redirections.append(Redirection(piece, token["number"], token["arrow"], target))
                if token["arrow"] in ("<<", "<<-"):
                    self._documents.append((target.value, command))
        if token["operator"] not in ("(", ")"):
            command.after = self._take()
        return command

    def _token(self) -> re.Match[str]:
        if not (token := _TOKEN.match(self._text, self._position)):
            raise ValueError(f"cannot read {self._text[self._position :][:20]!r}")
        return token

    def _peek(self) -> Piece:
        token = self._token()
        kind = str(token.lastgroup)
        return Piece(token[kind], token.start(kind))

    def _take(self) -> Piece:
        piece = self._peek()
        self._position = piece.end
        while piece.text == "\n" and self._documents:
            tag, command = self._documents.pop(0)
            closing = re.compile(rf"^\t*{re.escape(tag)}$|\Z", re.MULTILINE)
            end = next(closing.finditer(self._text, self._position)).end()
            command.documents.append(self._text[self._position : end])
            self._position = end
        return piece
