"""The folder of nights: keep what still stands when a night is dropped, and sum up the last one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.errors import ExitCode
from harness.night.record import read_records
from harness.night.summary import as_markdown, runner_name
from harness.report.history import list_nights
from harness.results.model import Result, StoredResult
from harness.results.reading import read_results

_STANDING = "standing"


def keep_standing(nights: Path, dropped: Sequence[Path]) -> None:
    """A pinned cell does not run each night. Its last result must outlive its night, and so must searches."""
    if not dropped:
        return
    standing = nights / _STANDING
    results = read_results([nights]).results
    newest = {_key(stored.result): stored for stored in results if stored.result.verdict != "skipped"}
    gone = _removed_scenarios(results, [night for night in list_nights(nights) if night not in dropped])
    wanted = {stored.folder for stored in newest.values() if stored.result.scenario not in gone}
    for folder in filter(None, (stored.folder for stored in results)):
        if folder in wanted and any(map(folder.is_relative_to, dropped)):
            _move(folder, standing / "cells")
        elif folder not in wanted and folder.is_relative_to(standing):
            shutil.rmtree(folder)
    for search in [path for night in dropped for path in night.rglob("searches/*.search.json")]:
        _move(search, standing / "searches")


def _removed_scenarios(results: Sequence[StoredResult], kept: Sequence[Path]) -> set[str]:
    """Those that no kept night has planned or run. Their last surprise would stay on the site for good."""
    records, unread = read_records(kept)
    if unread or not any(record.variants for record in records):
        return set()
    alive = {name for record in records for name in record.variants}
    alive.update(entry.scenario for record in records for entry in record.skipped)
    alive.update(
        item.result.scenario
        for item in results
        if item.folder and not set(kept).isdisjoint(item.folder.parents)
    )
    return {stored.result.scenario for stored in results} - alive


def _key(result: Result) -> tuple[object, ...]:
    """With the verdict, so that a regression's last pass is kept. All commits count as one target."""
    target = "a commit" if "@" in result.target else result.target
    cell = result.scenario, result.scenario_folder, result.variant, target, result.as_of is None
    machine = result.device_model, result.backend, result.machine.architecture
    return cell, machine, result.verdict, result.changes


def _move(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / path.name).exists():
        shutil.move(path, folder / path.name)


def sum_up(nights: Sequence[Path]) -> tuple[str, ExitCode] | None:
    """The summary of the last night, for all its runners. None unless `repro night` ran on the last two."""
    tonight, unread = read_records(nights[-1:])
    last_night, _ = read_records(nights[-2:-1])
    if not (tonight or unread or last_night):
        return None
    # A runner that was started again has told the news of its unfinished night too.
    records = [
        record
        for index, record in enumerate(tonight)
        if record.status == "finished" or all(later.runner != record.runner for later in tonight[index + 1 :])
    ]
    present = {record.runner for record in records}
    missing = {
        record.runner: record for record in read_records(nights[:-1])[0] if record.runner not in present
    }
    alarms = [
        f"**Nothing came from the runner {runner_name(record)}.** It last ran on {record.started.date()}."
        for record in missing.values()
    ]
    alarms += ["**The summary of a runner cannot be read.** Its news is missing."] * bool(unread)
    codes = {record.exit_code for record in records}
    is_incomplete = unread or ExitCode.ERROR in codes or any(item.runner in missing for item in last_night)
    code = ExitCode.ERROR if is_incomplete else ExitCode.AS_EXPECTED
    return as_markdown(records, alarms), ExitCode.SURPRISE if ExitCode.SURPRISE in codes else code
