"""Write a cell's folder: gathered out of sight, then renamed into place."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.environment.lock import Lock
from harness.errors import UsageError, explain_os_error
from harness.files import owned_folder, remove_tree, write_whole
from harness.judge.evidence import Evidence, save_evidence
from harness.redaction import Redactor
from harness.results.model import FILE_NAME, LOCK_NAME, PATCH_NAME, Result, StoredResult, attempt_folder
from harness.scenario.snapshot import snapshot_files

_LARGEST_KEPT_FILE = 10_000_000
# These hold no secret, though a password may happen to be the same word.
_OUR_WORDS = (
    *(
        "scenario",
        "variant",
        "target",
        "verdict",
        "expected",
        "started",
        "as_of",
        "hardware",
        "backend",
        "rehearsal",
        "lock",
    ),
    *("attempts.verdict", "attempts.checks.part", "attempts.sighting.step"),
)


@dataclass
class PendingResult:
    """A result that is still being gathered. Everything in it has passed the redactor."""

    folder: Path
    """Out of sight until `finish` is first called."""
    home: Path
    redactor: Redactor
    stored: StoredResult | None = None
    """What `finish` last gave."""

    def __post_init__(self) -> None:
        self._staging = self.folder.parent

    def add_scenario(self, scenario_id: str, snapshot: Path, left_out: Collection[Path] = ()) -> list[str]:
        """Keep the scenario as it runs, and give the names of the files that are too large to keep."""
        too_large = []
        for file in (file for file in snapshot_files(snapshot) if file not in left_out):
            name = file.relative_to(snapshot)
            if file.stat().st_size > _LARGEST_KEPT_FILE:
                too_large.append(str(name))
                continue
            copy = self.folder / "scenario" / scenario_id / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self.redactor.raw(file.read_bytes()))
            copy.chmod(file.stat().st_mode)
        return too_large

    def add_lock(self, lock: Lock, name: str = LOCK_NAME) -> None:
        write_whole(self.folder / name, lock.text())

    def add_patch(self, data: bytes) -> None:
        (self.folder / PATCH_NAME).write_bytes(self.redactor.raw(data))

    def add_attempt(self, number: int, evidence: Evidence) -> None:
        """Replaces what the attempt had. If it does not fit, it leaves its space for the result."""
        self.drop_attempt(number)
        gathered, folder = self._staging / "attempt", attempt_folder(self.folder, number)
        try:
            save_evidence(evidence, gathered, self.redactor)
            if self.stored:
                _flush_tree(gathered)
            folder.parent.mkdir(exist_ok=True)
            gathered.rename(folder)
        finally:
            remove_tree(gathered)

    def drop_attempt(self, number: int) -> None:
        remove_tree(attempt_folder(self.folder, number))

    def finish(self, result: Result) -> StoredResult:
        """Bring the result into sight. A later call replaces its result.json, in one step."""
        masked = self.redactor.value(result.model_dump(mode="json"), keep=_OUR_WORDS)
        text = json.dumps(masked, indent=2, ensure_ascii=False)
        (written := self._staging / FILE_NAME).write_text(text + "\n", encoding="utf-8")
        _flush(written)
        written.replace(self.folder / FILE_NAME)
        if not self.stored:
            _flush_tree(self.folder)
            self.folder = self.folder.rename(self.home / _folder_name(result))
        self.stored = StoredResult(Result.model_validate_json(text), self.folder)
        return self.stored


def _folder_name(result: Result) -> str:
    """Only characters that CI artifact stores and every file system accept."""
    label = re.sub(
        r"[^A-Za-z0-9.+-]+", "_", f"{result.scenario[:60]}_{result.variant[:30]}_{result.target[:80]}"
    )
    return f"{result.started:%Y%m%dT%H%M%SZ}_{label.strip('_')}_{os.urandom(3).hex()}"


@dataclass(frozen=True)
class ResultStore:
    root: Path
    redactor: Redactor

    @property
    def _cells(self) -> Path:
        return self.root / "cells"

    def check(self) -> None:
        """Raise UsageError now, rather than after the first cell, if nothing can be stored."""
        try:
            self._cells.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Results cannot be stored: {explain_os_error(error)}") from error
        if not os.access(self._cells, os.W_OK):
            raise UsageError(
                f"Results cannot be stored: {self._cells} is not writable. Pass another --results."
            )

    @contextmanager
    def draft(self) -> Iterator[PendingResult]:
        with owned_folder(self._cells, ".draft-") as staging:
            (staging / "cell").mkdir()
            yield PendingResult(staging / "cell", self._cells, self.redactor)


def _flush_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        _flush(path)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
