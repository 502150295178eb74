"""Tell apart the results of different scenarios that have one id, as a/bug and b/bug do."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import locations
from harness.redaction import readable
from harness.results.model import Result


def folder_as_stored(scenario: Path, results: Path) -> str:
    """The same for one scenario in every checkout, as far as that can be had."""
    if scenario.parent.resolve() == locations.shipped_scenarios().resolve():
        return readable(f"scenarios/{scenario.name}")
    return readable(os.path.relpath(scenario, results.absolute().parent))


def scenario_names(results: Iterable[Result]) -> Callable[[Result], str]:
    """Give what names a result's scenario: its id, with its folder if another among `results` has that id.

    Folders that have held the very same files are one scenario, which was moved or copied.
    """
    digests: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for result in results:
        if result.scenario_folder and result.scenario_digest:
            digests[result.scenario][result.scenario_folder].add(result.scenario_digest)
    groups = {scenario: _join(folders) for scenario, folders in digests.items() if len(folders) > 1}

    def name(result: Result) -> str:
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
