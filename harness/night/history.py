"""What earlier runs have stored, as far as it bears on this runner's cells."""

import datetime
import platform
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from harness.judge.verdicts import ABOUT_THE_ENGINE
from harness.night.record import read_records
from harness.redaction import readable
from harness.results.model import Result, StoredResult
from harness.results.reading import folder_as_stored, read_results, scenario_names
from harness.results.searches import Search, read_searches
from harness.run.cell import Cell
from harness.run.latest import companions_of
from harness.run.placement import choose_backend
from harness.run.services import Services
from harness.scenario.versions import Pin, Target


def has_verdict(result: Result) -> bool:
    return result.verdict in ABOUT_THE_ENGINE


def is_steady(result: Result, cell: Cell) -> bool:
    """Whether its verdict can be relied on. Attempts may differ only for a bug that is declared rare."""
    if cell.attempts_wanted == 1:
        return has_verdict(result) and not result.unfinished and not result.flaky
    is_whole = not result.unfinished and len(result.attempts) >= cell.attempts_wanted
    return result.verdict == "reproduced" or (has_verdict(result) and is_whole)


def day_of(result: Result) -> datetime.date:
    """The day of its dependencies."""
    return (result.lock and result.lock.as_of) or result.as_of or datetime.date.min


class History:
    def __init__(self, root: Path, others: Sequence[Path], services: Services) -> None:
        """`root` is where tonight's results go."""
        self._root, self._services = root, services
        roots = [root, *others]
        reading = read_results(roots)
        self.searches, unread = read_searches(roots)
        self.records, unread_records = read_records(roots)
        for problem in (*reading.left_out, *unread, *unread_records):
            services.progress.warn(f"Left out {problem}")
        self._by_id: dict[str, list[StoredResult]] = defaultdict(list)
        for stored in reading.own:
            self._by_id[stored.result.scenario].append(stored)
        self._own: dict[str, list[StoredResult]] = {}
        self._lines: dict[str, dict[str, int]] = {}
        """By tip, the place of each commit on its first-parent line."""
        self._companions: dict[str, list[Pin]] = {}

    def add(self, cell: Cell, stored: StoredResult) -> None:
        own = self.of(cell)
        own[:] = [*(item for item in own if item.result.started != stored.result.started), stored]
        own.sort(key=lambda item: item.result.started)

    def catch_up(self, cell: Cell, since: datetime.datetime) -> None:
        """Take in what was stored behind our back, by a bisection or by a cell that was being stopped."""
        name = readable(cell.scenario.id)
        for stored in read_results([self._root / "cells"]).own:
            result = stored.result
            if result.scenario == name and result.started >= since and self._is_here(result, cell):
                self.add(cell, stored)

    def of(self, cell: Cell) -> list[StoredResult]:
        """The results of the cell's scenario and variant on this kind of machine, oldest first."""
        if cell.scenario.id not in self._own:
            found = self._without_namesakes(cell, self._by_id[readable(cell.scenario.id)])
            self._own[cell.scenario.id] = [item for item in found if self._is_here(item.result, cell)]
        return self._own[cell.scenario.id]

    def _without_namesakes(self, cell: Cell, found: list[StoredResult]) -> list[StoredResult]:
        name_of = scenario_names(stored.result for stored in found)
        folder = folder_as_stored(cell.scenario.folder, self._root)
        names = {name_of(stored.result) for stored in found if stored.result.scenario_folder == folder}
        return [stored for stored in found if not names or name_of(stored.result) in names]

    def _is_here(self, result: Result, cell: Cell) -> bool:
        if (result.variant, result.emulated) != (cell.variant, cell.hardware.emulated):
            return False
        if self._services.machine.why_not_held(cell.hardware):  # The devices no longer say what they are.
            return result.machine.host == platform.node()
        # A cell may fail before its devices and backend are known.
        return (
            result.verdict != "skipped"
            and result.machine.architecture == platform.machine()
            and result.device_model in (None, self._services.machine.device_model(cell.hardware))
            and result.backend in (None, choose_backend(cell, self._services))
        )

    def same(self, cell: Cell) -> list[StoredResult]:
        """The results of this very cell."""
        wanted = str(cell.target), cell.as_of
        return [stored for stored in self.of(cell) if (stored.result.target, stored.result.as_of) == wanted]

    def of_latest(self, cell: Cell) -> list[StoredResult]:
        """The verdicts that `latest` and the tip have had, without the runs of searches."""
        probes = {
            probe.result for search in self.searches_of(cell) for probe in search.probes if not probe.reused
        }
        dated = (stored for stored in self.of(cell) if stored.result.as_of and has_verdict(stored.result))
        return [stored for stored in dated if not (stored.folder and stored.folder.name in probes)]

    def searches_of(self, cell: Cell) -> list[Search]:
        model = self._services.machine.device_model(cell.hardware)
        wanted = cell.scenario.id, cell.variant, model, "bug"
        return [
            search
            for search in self.searches
            if (search.scenario, search.variant, search.device_model, search.looks_for) == wanted
        ]

    def untold_since(self, cell: Cell) -> datetime.datetime | None:
        """When the nights began that were stopped before they could tell the news of this scenario."""
        since = None
        for record in self.records:
            if record.variants.get(readable(cell.scenario.id)) == cell.variant:
                since = None if record.status == "finished" else since or record.started
        return since

    # The results that lead up to a cell, in the order of the engine's own history.

    def leading_to(self, cell: Cell) -> list[StoredResult]:
        """Those of its release and earlier ones, or of its commit and the first-parent line before it."""
        if cell.target.follows_latest or not cell.target.pins:
            return self.same(cell)
        if (end := self._place(cell.target, cell)) is None:
            return self.same(cell)
        placed = []
        for stored in self.of(cell):
            with suppress(ValueError):
                target = Target.parse(stored.result.target)
                if (place := self._place(target, cell)) is not None and place <= end:
                    rest = sorted(target.releases.items())
                    placed.append(((place, day_of(stored.result), rest, stored.result.started), stored))
        return [stored for _, stored in sorted(placed, key=lambda item: item[0])]

    def _place(self, target: Target, cell: Cell) -> tuple[Version | int, ...] | None:
        """None for a target that is not on the cell's line."""
        names = self.moving(target, cell)
        if names != self.moving(cell.target, cell) or target.follows_latest:
            return None
        own, other = cell.target.unreleased, target.unreleased
        if not own and not other:
            return tuple(target.versions[name] for name in names)
        if not (own and own.origin and own.origin.commit and other and other.origin):
            return None
        if own.origin.commit not in self._lines:
            clone = self._services.clones.open(own.origin, may_be_plain=True)
            commits = clone.lines("rev-list", "--first-parent", "--reverse", own.origin.commit)
            self._lines[own.origin.commit] = {commit: number for number, commit in enumerate(commits)}
        number = self._lines[own.origin.commit].get(other.origin.revision or "")
        return None if number is None else (number,)

    def moving(self, target: Target, cell: Cell) -> list[str]:
        """The packages of a target, without those that only come along."""
        if cell.scenario.id not in self._companions:
            self._companions[cell.scenario.id] = companions_of(cell.scenario, self._services)
        along = {pin.name for pin in self._companions[cell.scenario.id]}
        along.update(name for leader in target.names for name in self._services.pairings.followers(leader))
        return [name for name in target.names if name not in along]
