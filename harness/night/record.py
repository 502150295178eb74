"""night.json, format 1: what one runner did in one night. docs/night.md is its manual."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError, computed_field

from harness.errors import ExitCode
from harness.judge.verdicts import ABOUT_THE_ENGINE, Verdict
from harness.redaction import readable
from harness.report.night_records import SUFFIX, record_files

FOLDER = "summaries"

Role = Literal["latest", "tip", "listed", "boundary", "between"]
"""Why the matrix has a cell."""
Due = Literal["unconfirmed", "new-release", "never-run", "nightly", "changed", "error", "old"]
"""Why it is to run tonight."""
Kind = Literal["regression", "new-failure", "fix", "stopped", "error"]
LeftOut = Literal["budget", "cut", "overran", "max-cells", "unbuildable", "interrupted"]


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class _OfCell(_Facts):
    scenario: str
    variant: str
    target: str
    role: Role


class Entry(_OfCell):
    due: Due | None = None
    seconds: float = 0
    """What it took if it ran, and otherwise an estimate."""
    verdict: Verdict | None = None
    reason: str = ""
    path: str | None = None
    why: LeftOut | None = None


class Culprit(_Facts):
    axis: str
    status: str
    before: str | None
    after: str | None
    confidence: float
    summary: str
    """Markdown, to paste upstream."""
    subject: str = ""
    """Of a commit."""


class Finding(_OfCell):
    kind: Kind
    verdict: Verdict
    expected: Verdict | None
    reason: str
    path: str | None
    confirmed: bool
    log: str = ""
    """The last lines of an `other-failure` that has no traceback. Its reason gives only the exit code."""
    before: Verdict | None = None
    before_target: str | None = None
    differences: list[str] = []
    culprits: list[Culprit] = []
    """The release first, and then the commit within it."""
    also_on: list[str] = []
    """The scenario's other targets that fail because of the same culprit, or for the same reason."""
    bisection: str = ""
    """Why there is no culprit, or no closer one."""

    @property
    def exit_code(self) -> ExitCode:
        if self.kind in ("regression", "new-failure") or (
            self.kind == "fix" and self.expected not in (None, "passed")
        ):
            return ExitCode.SURPRISE
        # A release that nobody has listed, or a commit, may be one that cannot be installed.
        is_a_fault = self.kind == "stopped" or (self.kind == "error" and self.role in ("latest", "listed"))
        return ExitCode.ERROR if is_a_fault else ExitCode.AS_EXPECTED


class NightRecord(_Facts):
    format: Literal[1] = 1
    runner: str
    host: str
    started: AwareDatetime
    status: Literal["planned", "unfinished", "finished"]
    budget: float
    seconds: float
    variants: dict[str, str]
    """By scenario, for those that this runner can run."""
    cells: list[Entry]
    """Those that ran, in that order. In a plan, those that would."""
    left_out: list[Entry]
    skipped: list[Entry]
    """One for each scenario that this runner lacks the hardware for."""
    up_to_date: int
    news: list[Finding]
    lasting: list[Finding]
    """Surprises that an earlier night has told."""
    unverified: list[Finding] = []
    """Old releases that no scenario lists, and that have never given the expected verdict."""
    notes: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def skipped_all(self) -> bool:
        return bool(self.skipped) and not self.variants

    @property
    def has_no_verdict(self) -> bool:
        """Whether a newest or a listed release was due, and no cell told anything about an engine."""
        work = [entry for entry in (*self.cells, *self.left_out) if entry.verdict != "not-applicable"]
        was_due = any(entry.role in ("latest", "listed") for entry in work)
        has_any = any(entry.verdict in ABOUT_THE_ENGINE for entry in work)
        return self.status == "finished" and was_due and not has_any

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        codes = {finding.exit_code for finding in self.news}
        if ExitCode.SURPRISE in codes:
            return ExitCode.SURPRISE
        is_blind = self.skipped_all or self.has_no_verdict or self.status == "unfinished"
        return ExitCode.ERROR if is_blind or ExitCode.ERROR in codes else ExitCode.AS_EXPECTED


def record_path(record: NightRecord, root: Path) -> Path:
    return root / FOLDER / f"{record.started:%Y%m%dT%H%M%SZ}_{os.urandom(3).hex()}{SUFFIX}"


def read_records(roots: Iterable[Path]) -> tuple[list[NightRecord], list[str]]:
    """Give the records, oldest first, and each file that cannot be read, with the reason."""
    records, unread = {}, []
    for path in record_files(roots):
        try:
            records[path.name] = NightRecord.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            unread.append(readable(f"{path}: it is damaged, or needs a newer release of repro"))
    return sorted(records.values(), key=lambda record: record.started), unread
