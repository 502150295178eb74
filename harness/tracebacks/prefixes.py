"""Whatever precedes a header or a frame is its prefix. There is no grammar of prefixes, only of times."""

import re
from dataclasses import dataclass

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
