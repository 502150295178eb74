"""Read results from any number of folders. They merge by being copied, so any layout will do."""

import datetime
import io
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import ValidationError

from harness import locations
from harness.redaction import readable
from harness.results.model import FILE_NAME, FORMAT, LOCK_NAME, Result, StoredResult

_YEARS = range(2000, 3000)
_NOTHING_RAN = ("skipped", "not-applicable")


@dataclass(frozen=True)
class Reading:
    results: list[StoredResult]
    """Oldest first."""
    left_out: list[str]
    """Each result that cannot be read, and why."""

    @property
    def own(self) -> list[StoredResult]:
        """Those of scenarios and releases as they are, with no change tried."""
        return [stored for stored in self.results if not stored.result.changes]


def read_results(roots: Iterable[Path]) -> Reading:
    results: dict[tuple[datetime.datetime, str, str, str, str], StoredResult] = {}
    left_out: list[str] = []
    for folder in (Path(folder) for root in roots for folder in result_folders(str(root), left_out)):
        try:
            result = read_result(folder)
        except ValueError as error:
            left_out.append(f"{folder}: {error}")
            continue
        # The same result may have been copied into two of the folders, once before its last attempt.
        key = result.started, result.scenario, result.variant, result.target, result.machine.host
        if key not in results or len(result.attempts) >= len(results[key].result.attempts):
            results[key] = StoredResult(result, folder)
    return Reading([results[key] for key in sorted(results)], list(dict.fromkeys(map(readable, left_out))))


def read_result(folder: Path) -> Result:
    """Read one result, or raise ValueError."""
    return parse_result(result_bytes(folder))


def result_bytes(folder: Path | str) -> bytes:
    try:
        with io.FileIO(f"{folder}/{FILE_NAME}") as file:
            return file.read()
    except OSError as error:
        raise ValueError(f"{FILE_NAME} cannot be read ({error.strerror})") from error


def parse_result(text: bytes) -> Result:
    try:
        result = Result.model_validate_json(text)
    except ValidationError as error:
        _check_format(_format_of(text))
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise ValueError(f"{FILE_NAME} is damaged ({where}{': ' * bool(where)}{problem['msg']})") from error
    _check_format(result.format)
    if impossible := _impossible_key(result):
        raise ValueError(f"{FILE_NAME} is damaged ({impossible}: no run can have written this value)")
    return result


def _format_of(text: bytes) -> object:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data.get("format") if isinstance(data, dict) else None


def _check_format(found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise ValueError(f"it has format {found}, which needs a newer release of repro")


def _impossible_key(result: Result) -> str | None:
    if result.started.year not in _YEARS:
        return "started"
    if not math.isfinite(result.seconds):
        return "seconds"
    return "attempts" if any(attempt.verdict in _NOTHING_RAN for attempt in result.attempts) else None


def result_folders(folder: str, left_out: list[str], known: Container[str] = ()) -> Iterator[str]:
    """A file that only has the name of a result's hides nothing below it.

    `known` folders hold a result, and are not looked into.
    """
    try:
        with os.scandir(folder) as items:
            found = list(items)
    except FileNotFoundError:
        return
    except OSError as error:
        left_out.append(f"{folder}: it cannot be read ({error.strerror})")
        return
    inner = {item.name for item in found if item.is_dir(follow_symlinks=False)}
    files = {item.name for item in found if item.is_file()}
    parts = inner.intersection(("scenario", "attempts")) | files.intersection((FILE_NAME, LOCK_NAME))
    if len(parts) > 1 and parts & inner and "cells" not in inner:
        yield folder  # Also one that has lost its result.json, which reading it will say.
        return
    if FILE_NAME in files and not _is_stray(Path(folder), is_leaf=not inner):
        yield folder
    is_store = folder.endswith("/cells")  # Elsewhere, a result.json may lie beside further results.
    for path in sorted(f"{folder}/{name}" for name in inner if not name.startswith(".")):
        if is_store and path in known:
            yield path
        else:
            yield from result_folders(path, left_out, known)


def _is_stray(folder: Path, *, is_leaf: bool) -> bool:
    """Whether a result.json with no evidence beside it is something else, as the output of `--json` is."""
    try:
        with (folder / FILE_NAME).open("rb") as stream:
            head = stream.read(4096)
    except OSError:
        return False
    return b'"cells":' in head or not (is_leaf or b'"verdict":' in head)


# Tell apart the results of different scenarios that have one id, as a/bug and b/bug do.


def folder_as_stored(scenario: Path, results: Path) -> str:
    """The same for one scenario in every checkout, as far as that can be had."""
    if scenario.parent.resolve() == locations.shipped_scenarios().resolve():
        return readable(f"scenarios/{scenario.name}")
    return readable(os.path.relpath(scenario, results.absolute().parent))


class OfScenario(Protocol):
    @property
    def scenario(self) -> str: ...
    @property
    def scenario_folder(self) -> str | None: ...
    @property
    def scenario_digest(self) -> str | None: ...


def scenario_names(results: Iterable[OfScenario]) -> Callable[[OfScenario], str]:
    """Give what names a result's scenario: its id, with its folder if another among `results` has that id.

    Folders that have held the very same files are one scenario, which was moved or copied.
    """
    digests: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for result in results:
        if result.scenario_folder and result.scenario_digest:
            digests[result.scenario][result.scenario_folder].add(result.scenario_digest)
    groups = {scenario: _join(folders) for scenario, folders in digests.items() if len(folders) > 1}

    def name(result: OfScenario) -> str:
        if len(namesakes := groups.get(result.scenario, ())) > 1:
            for folders, held in namesakes:
                if result.scenario_folder in folders or result.scenario_digest in held:
                    return f"{result.scenario} ({min(folders, key=lambda folder: (len(folder), folder))})"
        return result.scenario

    return name


def _join(folders: dict[str, set[str | None]]) -> list[tuple[set[str], set[str | None]]]:
    groups: list[tuple[set[str], set[str | None]]] = []
    for folder, digests in folders.items():
        joined = {folder}, set(digests)
        for group in [group for group in groups if group[1] & digests]:
            groups.remove(group)
            joined = joined[0] | group[0], joined[1] | group[1]
        groups.append(joined)
    return groups
