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
from harness.scenario.snapshot import snapshot_digest, snapshot_files, walk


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
    copy, shipped = Path(run.path, "scenario", facts.scenario), locations.shipped_scenarios() / facts.scenario
    with suppress(OSError, ValueError):
        originals = _originals(run)
        if not (copy / FILE_NAME).is_file():
            if originals or facts.scenario_folder not in (None, f"scenarios/{facts.scenario}"):
                # A path that leads nowhere is better than an id that leads to another scenario.
                return str(originals[0] if originals else copy)
            return facts.scenario
        # Only an id also works for a reader of the published site.
        if by_id and by_id.samefile(shipped) and _holds(shipped, copy) and _has_no_more(shipped, copy):
            return facts.scenario
        # The copy lacks private files, large files and local models.
        for original in (folder for folder in originals if _holds(folder, copy)):
            has_local_model = any((original / model.source).exists() for model in run.result.models.values())
            if has_local_model or snapshot_digest(copy) != facts.scenario_digest:
                return str(original)
    return None


def _originals(run: Run) -> list[Path]:
    """Where the scenario may be. Results that were moved, as a night's are, have lost the way to it."""
    if (folder := run.facts.scenario_folder) is None:
        return []
    places = (Path(os.path.normpath(start / folder)) for start in (run.folder / "../../..", Path.cwd()))
    return [place for place in places if (place / FILE_NAME).is_file()]


def _holds(folder: Path, copy: Path) -> bool:
    names = [str(file.relative_to(copy)) for file in snapshot_files(copy) if file.name != COMPARISON_FILE]
    filecmp.clear_cache()
    return len(filecmp.cmpfiles(folder, copy, names, shallow=False)[0]) == len(names)


def _has_no_more(folder: Path, copy: Path) -> bool:
    return all((copy / path.relative_to(folder)).exists() for path in walk(folder, (), ()) if path.is_file())
