"""What the user has to know about a draft."""

from dataclasses import dataclass, field
from typing import Literal

from harness.intake import marks

Topic = Literal[
    "engine", "version", "hardware", "model", "command", "file", "variable", "request", "symptom", "success"
]
VARIANTS = ("reported", "emulated")
_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class Note:
    topic: Topic
    text: str
    missing: bool
    """The report does not say it."""
    unfinished: tuple[str, ...]
    """The variants that could pass although the bug is there."""


@dataclass
class Notes:
    all: list[Note] = field(default_factory=list)

    def say(self, topic: Topic, text: str, unfinished: tuple[str, ...] = ()) -> None:
        self._add(Note(topic, text, False, unfinished))

    def miss(self, topic: Topic, text: str, unfinished: tuple[str, ...] = VARIANTS) -> None:
        self._add(Note(topic, text, True, unfinished))

    def _add(self, note: Note) -> None:
        if note not in self.all:
            self.all.append(note)

    def about(self, *topics: Topic) -> list[str]:
        return ["MISSING: " * note.missing + note.text for note in self.all if note.topic in topics]

    def leave_unfinished(self, variant: str) -> list[Topic]:
        return list(dict.fromkeys(note.topic for note in self.all if variant in note.unfinished))


def quote(text: object) -> str:
    """A report's text within a note: short, on one line, and with nothing unprintable."""
    line = "".join(c if c.isprintable() else " " for c in marks.shown(str(text))[: _LONGEST_QUOTE + 1])
    return f"`{line[:_LONGEST_QUOTE]}{'...' * (len(line) > _LONGEST_QUOTE)}`"
