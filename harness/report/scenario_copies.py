"""How `repro run` can be told to run a scenario just as a result had it, whatever was edited since."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness import locations
from harness.report.runs import Run
from harness.scenario.catalog import FILE_NAME, known_folders
from harness.scenario.planning import COMPARISON_FILE
from harness.scenario.snapshot import snapshot_digest, snapshot_files


def choose_selectors(groups: Sequence[Sequence[Run]]) -> None:
    """Set each run's `selector`. The runs of a group have the same facts."""
    versions = defaultdict(list)
    for group in groups:
        facts = group[0].facts
        versions[facts.scenario, facts.scenario_folder, facts.scenario_digest].append(group)
    known = known_folders() if any(is_shipped(name) for name, _, _ in versions) else {}
    for (name, _, _), alike in versions.items():
        if selector := _selector(alike[-1][-1], known.get(name)):
            for run in (run for group in alike for run in group):
                run.selector = selector


def is_shipped(name: str) -> bool:
    return os.path.isfile(f"{locations.shipped_scenarios()}/{name}/{FILE_NAME}")  # noqa: PTH113


def _selector(run: Run, by_id: Path | None) -> str | None:
    """None stands for the result's own copy, which no later edit can change."""
    facts = run.facts
    copy = Path(run.path, "scenario", facts.scenario)
    original = Path(os.path.normpath(run.folder / "../../.." / (facts.scenario_folder or "")))
    with suppress(OSError, ValueError):
        if not (copy / FILE_NAME).is_file():
            return (
                str(original)
                if facts.scenario_folder and (original / FILE_NAME).is_file()
                else facts.scenario
            )
        # Only an id also works for a reader of the published site.
        shipped = locations.shipped_scenarios() / facts.scenario
        if by_id and by_id.samefile(shipped) and _holds(shipped, copy):
            return facts.scenario
        # The copy lacks private files, large files and local models.
        if facts.scenario_folder and _holds(original, copy):
            has_local_model = any((original / model.source).exists() for model in run.result.models.values())
            if has_local_model or snapshot_digest(copy) != facts.scenario_digest:
                return str(original)
    return None


def _holds(folder: Path, copy: Path) -> bool:
    names = [str(file.relative_to(copy)) for file in snapshot_files(copy) if file.name != COMPARISON_FILE]
    filecmp.clear_cache()
    return len(filecmp.cmpfiles(folder, copy, names, shallow=False)[0]) == len(names)
