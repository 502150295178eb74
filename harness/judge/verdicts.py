"""Verdicts, and what the judge says in support of one."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Verdict = Literal["not-applicable", "skipped", "error", "reproduced", "passed", "other-failure"]

ABOUT_THE_ENGINE: tuple[Verdict, ...] = ("reproduced", "passed", "other-failure")
_STRONGEST_FIRST: tuple[Verdict, ...] = ("reproduced", "other-failure", "error", "passed")


class _Finding(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Check(_Finding):
    part: Literal["symptom", "success"]
    text: str
    holds: bool | None
    """None is unknown."""
    seen: list[tuple[str, str]] = Field(default_factory=list)
    problem: str | None = None


class Sighting(_Finding):
    """A traceback, or other lines, in a step's log."""

    step: str
    line: int
    text: str


class Comparison(_Finding):
    """A slowdown's measure in each round, and its ratio to the baseline's."""

    baseline: str
    values: list[float]
    baseline_values: list[float]
    ratio: float
    interval: tuple[float, float]


class Judgement(_Finding):
    verdict: Verdict
    reason: str
    checks: list[Check] = Field(default_factory=list)
    sighting: Sighting | None = None
    """For `reproduced`, what matched. Otherwise the likeliest cause of the failure, if a log shows one."""
    comparison: Comparison | None = None


def deciding_attempt(verdicts: Sequence[Verdict]) -> int:
    """The index of the attempt whose verdict is the cell's."""
    return verdicts.index(min(verdicts, key=_STRONGEST_FIRST.index))


def is_surprise(verdict: Verdict, expected: Verdict | None) -> bool:
    return verdict in ABOUT_THE_ENGINE and expected is not None and verdict != expected
