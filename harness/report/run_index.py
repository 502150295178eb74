"""Read the runs in folders of results, and remember them, so that the next build reads only the new ones."""

import datetime
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from harness.redaction import readable
from harness.report.runs import Facts, Run, Setup
from harness.results.model import FILE_NAME
from harness.results.reading import parse_result, result_bytes, result_folders

_MOST_KEPT = 12_000  # Each result that stays in memory takes about 10 kB.
_COLUMNS = 7


class RunIndex:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, Run]] = {}
        """By folder: the size and time of its result.json, and its run."""
        self._words: dict[str, str] = {}
        self._used_words: dict[str, str] = {}
        self._shared: dict[Any, Any] = {}
        self._kept = 0
        self._has_other_runs = True

    @property
    def has_changed(self) -> bool:
        return self._has_other_runs or self._used_words != self._words

    def read(self, roots: Sequence[Path]) -> tuple[list[Run], list[str]]:
        """Give the runs, oldest first, and each result that cannot be read, with the reason."""
        before, self._known = self._known, {}
        left_out: list[str] = []
        for root in roots:
            for path in result_folders(str(root.absolute()), left_out, before):
                stamp, known = _stamp(path), before.get(path)
                try:
                    self._known[path] = known if known and known[0] == stamp else (stamp, self._read(path))
                except ValueError as error:
                    left_out.append(f"{path}: {error}")
        self._has_other_runs = self._kept > 0 or list(before) != list(self._known)
        runs = sorted((run for _, run in self._known.values()), key=attrgetter("started"))
        return _without_copies(runs), list(dict.fromkeys(map(readable, left_out)))

    def _read(self, path: str) -> Run:
        text = result_bytes(path)
        run = Run.of(parse_result(text), path, hashlib.sha256(os.fsencode(path) + text).hexdigest()[:12])
        shared = (self._shared.setdefault(value, value) for value in (run.facts, run.host, run.brief_reason))
        run.facts, run.host, run.brief_reason = shared
        self._kept += 1
        if self._kept > _MOST_KEPT:
            run.kept = None
        return run

    def words(self, run: Run, find: Callable[[Run], tuple[str, bool]]) -> str:
        """The run's words for the search box. `find` gives them, and whether it had all the run's files."""
        text, is_whole = (self._words[run.digest], True) if run.digest in self._words else find(run)
        if is_whole:
            self._used_words[run.digest] = text
        return text

    def keep_words(self) -> None:
        """For a build that has needed none."""
        self._used_words = self._words

    def dump(self) -> Iterator[str]:
        """Lines of JSON. The same results give the same lines, however many builds have read them."""
        numbers: dict[object, int] = {}
        entries = iter(self._known.items())
        while batch := list(itertools.islice(entries, 2000)):
            known = len(numbers)
            rows = [
                value
                for path, (stamp, run) in batch
                for value in (
                    path,
                    stamp,
                    f"{run.id} {run.digest}",
                    run.started.isoformat(),
                    numbers.setdefault(run.facts, len(numbers)),
                    numbers.setdefault(run.host, len(numbers)),
                    numbers.setdefault(run.brief_reason, len(numbers)),
                )
            ]
            yield json.dumps({"shared": [*itertools.islice(numbers, known, None)], "runs": rows}) + "\n"
        yield json.dumps({"words": self._used_words}, sort_keys=True) + "\n"

    def load(self, lines: Iterator[bytes]) -> None:
        """Take what `dump` gave. If that is damaged, the results are read again."""
        shared: list[Any] = []
        known: dict[str, tuple[str, Run]] = {}
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            for part in map(json.loads, lines):
                if "words" in part:  # The last line.
                    self._known, self._words = known, dict(part["words"])
                    self._shared = {value: value for value in shared}
                    return
                shared += (value if isinstance(value, str) else _facts(value) for value in part["shared"])
                rows = zip(*[iter(part["runs"])] * _COLUMNS, strict=True)
                for path, stamp, names, started, facts, host, reason in rows:
                    name, digest = names.split()
                    time = datetime.datetime.fromisoformat(started)
                    run = Run(name, path, digest, time, shared[facts], shared[host], shared[reason])
                    known[path] = stamp, run


def _facts(values: list[Any]) -> Facts:
    fields: list[Any] = [tuple(value) if isinstance(value, list) else value for value in values]
    facts = Facts(*fields)
    return facts._replace(setup=Setup(*facts.setup))


def _stamp(path: str) -> str:
    try:
        status = os.stat(f"{path}/{FILE_NAME}")  # noqa: PTH116 - A Path would take longer than the call.
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _without_copies(runs: list[Run]) -> list[Run]:
    """The same result may have been copied into two of the folders, once before its last attempt."""
    if all(one.started != other.started for one, other in itertools.pairwise(runs)):
        return runs
    fullest: dict[tuple[datetime.datetime, str, str, str, str], Run] = {}
    for run in runs:
        key = run.started, run.facts.scenario, run.facts.setup.variant, run.facts.target, run.host
        if key not in fullest or len(run.facts.attempts) >= len(fullest[key].facts.attempts):
            fullest[key] = run
    return [fullest[key] for key in sorted(fullest)]
