"""Write a cell's folder: gathered out of sight, then renamed into place."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.environment import Lock
from harness.errors import UsageError, explain_os_error
from harness.evidence import Evidence
from harness.evidence.storage import save_evidence
from harness.files import owned_folder, remove_tree
from harness.redaction import Redactor
from harness.results.model import FILE_NAME, LOCK_NAME, Result, StoredResult, attempt_folder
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
        "lock",
    ),
    *("attempts.verdict", "attempts.checks.part", "attempts.sighting.step"),
)


@dataclass(frozen=True)
class Draft:
    """A result that is still being gathered. Everything in it has passed the redactor."""

    folder: Path
    home: Path
    redactor: Redactor

    def add_scenario(self, scenario_id: str, snapshot: Path) -> list[str]:
        """Keep the scenario as it runs, and give the names of the files that are too large to keep."""
        too_large = []
        for file in snapshot_files(snapshot):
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
        (self.folder / name).write_text(lock.text(), encoding="utf-8")

    def add_attempt(self, number: int, evidence: Evidence) -> None:
        """Replaces what the attempt had."""
        remove_tree(folder := attempt_folder(self.folder, number))
        save_evidence(evidence, folder, self.redactor)

    def finish(self, result: Result) -> StoredResult:
        masked = self.redactor.value(result.model_dump(mode="json"), keep=_OUR_WORDS)
        text = json.dumps(masked, indent=2, ensure_ascii=False)
        (self.folder / FILE_NAME).write_text(text + "\n", encoding="utf-8")
        for path in (*self.folder.rglob("*"), self.folder):
            _flush(path)
        # Only characters that CI artifact stores and every file system accept.
        label = re.sub(
            r"[^A-Za-z0-9.+-]+", "_", f"{result.scenario[:60]}_{result.variant[:30]}_{result.target[:80]}"
        )
        final = self.home / f"{result.started:%Y%m%dT%H%M%SZ}_{label.strip('_')}_{os.urandom(3).hex()}"
        self.folder.rename(final)
        return StoredResult(Result.model_validate_json(text), final)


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
    def draft(self) -> Iterator[Draft]:
        with owned_folder(self._cells, ".draft-") as staging:
            (staging / "cell").mkdir()
            yield Draft(staging / "cell", self._cells, self.redactor)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
