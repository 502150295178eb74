"""Look for tracebacks and patterns in the engine's logs. Helpers' logs are left out."""

import re
from collections.abc import Iterator
from functools import cached_property

from harness.evidence import Evidence
from harness.judge.verdicts import Sighting
from harness.tracebacks import Traceback, find_tracebacks

_LONGEST_SIGHTING = 20_000
_LINES_OF_TAIL = 15


class Logs:
    def __init__(self, evidence: Evidence) -> None:
        self._all = evidence.log_texts
        self._engine = {
            step.id: self._all.get(step.id, "") for step in evidence.plan.steps if not step.helper
        }

    @cached_property
    def tracebacks(self) -> list[tuple[str, Traceback]]:
        return [(step, found) for step, text in self._engine.items() for found in find_tracebacks(text)]

    def matches(self, pattern: re.Pattern[str]) -> Iterator[Sighting]:
        for step, text in self._engine.items():
            if match := pattern.search(text):
                start = text.rfind("\n", 0, match.start()) + 1
                end = text.find("\n", max(match.end() - 1, start))
                lines = text[max(start, match.start() - 200) : end if end >= 0 else None]
                yield Sighting(step=step, line=text.count("\n", 0, start) + 1, text=lines[:_LONGEST_SIGHTING])

    def tail(self, step: str) -> Sighting | None:
        text = self._all.get(step, "").rstrip()
        lines = text[-_LONGEST_SIGHTING:].split("\n")[-_LINES_OF_TAIL:]
        return (
            Sighting(step=step, line=text.count("\n") + 2 - len(lines), text="\n".join(lines))
            if text
            else None
        )


def sight(step: str, traceback: Traceback) -> Sighting:
    return Sighting(step=step, line=traceback.line, text=traceback.text[-_LONGEST_SIGHTING:])


def headline(traceback: Traceback) -> str:
    message = traceback.message.strip().partition("\n")[0][:200]
    where = f" (in {traceback.frames[-1].function})" if traceback.frames else ""
    return f"{traceback.exception}{': ' * bool(message)}{message}{where}"
