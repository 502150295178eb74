"""What the cells of one pytest process share."""

from collections.abc import Iterable
from functools import cached_property

import pytest

from harness.errors import UsageError
from harness.plugin.closing import results_folder
from harness.results.model import StoredResult
from harness.results.reading import read_results
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.latest import with_own_engine
from harness.run.pipeline import run_cell, store_error
from harness.run.resume import EarlierResults
from harness.run.schedule import LookAhead
from harness.run.selection import check_before_run, expand_target
from harness.run.services import Services
from harness.sandbox.rehearsal import Rehearsal
from harness.scenario.format import Scenario
from harness.scenario.versions import Target
from harness.terminal import TerminalProgress


def check_rehearsal(config: pytest.Config) -> Rehearsal | None:
    if (text := config.getoption("repro_rehearse")) is None:
        return None
    try:
        return Rehearsal.parse(text, config.getoption("repro_hardware"))
    except UsageError as error:
        raise pytest.UsageError(str(error).replace("--", "--repro-")) from None


class Running:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.rehearsal = check_rehearsal(config)

    def cells_of(self, scenario: Scenario) -> list[Cell]:
        """Every variant at every target. Nothing about this machine has a say, so that xdist's agree."""
        option = self._config.getoption
        kind = self.rehearsal.kind if self.rehearsal else option("repro_hardware")
        cells = [
            Cell(
                scenario,
                name,
                target,
                attempts=option("repro_attempts"),
                backend=option("repro_backend"),
                no_confirm=option("repro_no_confirm"),
                confine=option("repro_confine"),
                expect=option("repro_expect"),
            )
            for name, variant in scenario.variants.items()
            if kind is None or (variant.hardware.needs_devices and variant.hardware.kind == kind)
            for target in self._at or scenario.document.versions.targets
        ]
        return [with_own_engine(cell, self._services) for cell in cells] if self._at else cells

    def run(self, cell: Cell, coming: Iterable[Cell]) -> StoredResult:
        """Raises UsageError where `repro run` would refuse the cell."""
        cell = check_before_run(cell, self._services, from_file=not self._at)
        return run_cell(
            cell,
            self._services,
            self._store,
            earlier=self._earlier,
            on_running=lambda: self._ahead.start(cell, coming),
        )

    def can_hold(self, cell: Cell) -> bool:
        return self._services.machine.why_not_held(cell.hardware) is None

    def store_error(self, cell: Cell, reason: str) -> StoredResult:
        cell = check_before_run(cell, self._services, from_file=not self._at)
        return store_error(cell, self._services, self._store, reason)

    @cached_property
    def _services(self) -> Services:
        return Services(TerminalProgress(live=False), self.rehearsal)

    @cached_property
    def _at(self) -> list[Target]:
        texts = self._config.getoption("repro_at")
        return list(
            dict.fromkeys(item for text in texts for item in expand_target(text, self._services.index))
        )

    @cached_property
    def _store(self) -> ResultStore:
        store = ResultStore(results_folder(self._config), self._services.redactor)
        store.check()
        return store

    @cached_property
    def _earlier(self) -> EarlierResults:
        resume = self._config.getoption("repro_resume")
        return EarlierResults(read_results([self._store.root]).results if resume else ())

    @cached_property
    def _ahead(self) -> LookAhead:
        return LookAhead(self._services, self._earlier)
