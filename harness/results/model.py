"""result.json, format 1. docs/results.md is its manual."""

import collections
import datetime
import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from harness.host import ImageFacts, MachineFacts
from harness.judge.verdicts import Judgement, Verdict, deciding_attempt
from harness.scenario.format import Hardware

FILE_NAME = "result.json"
LOCK_NAME = "lock.txt"
BASELINE_LOCK_NAME = "baseline-lock.txt"
PATCH_NAME = "change.patch"
FORMAT = 1


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Attempt(Judgement):
    seconds: float


class LockFacts(_Facts):
    digest: str
    python: str
    as_of: datetime.date | None


class ModelFacts(_Facts):
    source: str
    revision: str | None


class CommitFacts(_Facts):
    subject: str
    generation: int
    """1 for a commit with no parent, and otherwise one more than its parents' highest."""


class Result(_Facts):
    format: int = FORMAT
    scenario: str
    variant: str
    target: str
    verdict: Verdict
    expected: Verdict | None
    surprise: bool
    reason: str
    emulated: bool
    seconds: float
    started: AwareDatetime
    title: str
    url: str | None
    hardware: Hardware
    machine: MachineFacts
    harness: str
    scenario_digest: str | None = None
    scenario_folder: str | None = None
    """As seen from the folder that holds the results' folder. It tells apart scenarios with one id."""
    inputs_digest: str | None = None
    """Of the recipes' variables and flags, local and generated models, and which files are executable."""
    backend: str | None = None
    as_of: datetime.date | None = None
    """The day that overrode the scenario's own, if one did."""
    lock: LockFacts | None = None
    commit: CommitFacts | None = None
    """Of a target that is a commit. It lets a machine with no clone show commits in history order."""
    image: ImageFacts | None = None
    device_model: str | None = None
    """Of real devices."""
    python: str | None = None
    isolated: bool | None = None
    """Whether the cell had namespaces of its own."""
    confined: bool = False
    """Whether it was to run confined, by `--confine` or by its scenario. It never runs otherwise then."""
    models: dict[str, ModelFacts] = Field(default_factory=dict)
    emulator: str | None = None
    profile: str | None = None
    """Of emulated devices, also where the variant names none."""
    withheld: list[str] = Field(default_factory=list)
    """What of the lock was not installed, because only a real device can use it."""
    stand_ins: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    unfinished: bool = False
    """Whether an attempt that was due did not finish. The reason then says so."""
    cache_checked: bool = False
    """Whether the cache was searched for damage after each attempt that failed or was a surprise."""
    vars: dict[str, object] = Field(default_factory=dict)
    """Those of `--var`."""
    env: dict[str, str] = Field(default_factory=dict)
    """Those of `--env`."""
    patch: str | None = None
    """A digest of what `--patch` made of a release."""
    debugged: bool = False
    """Whether a process stopped in the debugger, where anything may have been changed."""
    rehearsal: str | None = None
    """The argument of `--rehearse`. The devices then count as emulated, whatever the variant says."""

    @property
    def settings(self) -> list[tuple[str, str]]:
        """Each `--rehearse`, `--var` and `--env`, with its argument."""
        return [
            *([("--rehearse", self.rehearsal)] if self.rehearsal else []),
            *(("--var", f"{name}={_as_typed(value)}") for name, value in sorted(self.vars.items())),
            *(("--env", f"{name}={value}") for name, value in sorted(self.env.items())),
        ]

    @property
    def changes(self) -> str:
        """What sets it apart from the scenario's own result. Empty if it is that."""
        marks = [f"patch {self.patch}"] * bool(self.patch) + ["debugged"] * self.debugged
        return ", ".join([*map(" ".join, self.settings), *marks])

    @property
    def deciding_number(self) -> int | None:
        """The number, from 1, of the attempt that gave the verdict."""
        verdicts = [attempt.verdict for attempt in self.attempts]
        if self.verdict in verdicts:
            return verdicts.index(self.verdict) + 1
        return deciding_attempt(verdicts) + 1 if verdicts else None

    @property
    def deciding(self) -> Attempt | None:
        return self.attempts[self.deciding_number - 1] if self.deciding_number else None

    @property
    def flaky(self) -> bool:
        """Whether attempts disagree about the engine."""
        return len({attempt.verdict for attempt in self.attempts} - {"error"}) > 1

    @property
    def counts(self) -> str:
        """As in "2 reproduced, 3 passed"; empty for a single attempt."""
        counted = collections.Counter(attempt.verdict for attempt in self.attempts)
        return ", ".join(f"{count} {verdict}" for verdict, count in counted.most_common()) * (
            len(self.attempts) > 1
        )


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else _as_toml(value)


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class StoredResult:
    result: Result
    folder: Path | None
    """None if it could not be stored, which its reason then says."""
    reused: bool = False
    """Whether an earlier run stored it."""


def attempt_folder(result_folder: Path, number: int) -> Path:
    return result_folder / "attempts" / str(number)
