"""Let a cell that has passed start its next run with the files that a recipe `keeps`.

Only the very same cell gets them, and only while it is expected to pass. docs/environments.md has the rules.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness.files import digest_value, write_whole
from harness.run.record import CellRecord
from harness.run.resume import identity
from harness.run.services import Services

_LARGEST_FILE = 65_536


class WarmStart:
    def __init__(self, file: Path, patterns: Sequence[str]) -> None:
        self._file = file
        self._patterns = patterns
        self._left: dict[str, str] = {}
        self.files: dict[str, str] = {}
        """Their text, by path below the home folder."""
        with suppress(OSError, ValueError, TypeError):
            self.files = dict(json.loads(file.read_bytes()))

    def lay_out(self, home: Path) -> None:
        for name, text in self.files.items():
            write_whole(home / name, text)

    def collect(self, home: Path) -> None:
        self._left = {}
        for file in (file for pattern in self._patterns for file in home.glob(pattern)):
            with suppress(OSError, ValueError):
                is_inside = Path(os.path.realpath(file)).is_relative_to(home.resolve())  # It may be a link.
                if is_inside and file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                    self._left[str(file.relative_to(home))] = file.read_text(encoding="utf-8")

    def settle(self, *, has_passed: bool) -> None:
        with suppress(OSError):
            if not has_passed:
                self._file.unlink(missing_ok=True)
            elif self._left and not self.files:
                write_whole(self._file, json.dumps(self._left))


def find_warm_start(record: CellRecord, services: Services) -> WarmStart | None:
    """None wherever one attempt could differ from the next, or a bug is looked for."""
    cell, versions = record.cell, record.lock.versions if record.lock else {}
    patterns = [item for recipe in services.recipes.matching(versions, cell.device) for item in recipe.keeps]
    is_steady = cell.attempts_wanted == cell.scenario.document.attempts == 1 and not record.attempts
    if not (patterns and is_steady and cell.confirm_surprise) or cell.scenario.document.slowdown:
        return None
    if cell.expect or cell.attendance or record.expected() != "passed":
        return None
    key = digest_value([*map(repr, identity(record.result("error", ""))), repr(record.image), patterns])
    return WarmStart(services.cache.root / "starts" / f"{key}.json", patterns)
