"""A stored result, with the name and the times under which the report shows it."""

import datetime
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.results import Result


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    id: str
    """The same wherever the result is copied to, so that a link to its page lasts."""
    result: Result
    folder: Path
    started: datetime.datetime
    """In UTC."""

    @classmethod
    def of(cls, result: Result, folder: Path) -> Self:
        started = result.started.astimezone(datetime.UTC)
        identity = (started.isoformat(), result.scenario, result.variant, result.target, result.machine.host)
        # It may yet gain attempts, and must then get another page.
        text = ascii(identity) + f" after {len(result.attempts)}" * result.unfinished
        return cls(hashlib.sha256(text.encode()).hexdigest()[:16], result, folder, started)

    @property
    def page(self) -> str:
        return f"cells/{self.id}.html"

    @property
    def day(self) -> datetime.date:
        return self.started.date()

    @property
    def when(self) -> str:
        return f"{self.started.isoformat(' ')[:16]} UTC"

    @property
    def as_of(self) -> datetime.date | None:
        """The day of its dependencies, whoever chose it."""
        return self.result.lock.as_of if self.result.lock else self.result.as_of

    @property
    def lock_digest(self) -> str:
        return self.result.lock.digest if self.result.lock else ""

    @property
    def is_about_engine(self) -> bool:
        return self.result.verdict in ABOUT_THE_ENGINE

    @property
    def attempt_verdicts(self) -> list[Verdict]:
        return [attempt.verdict for attempt in self.result.attempts] or [self.result.verdict]
