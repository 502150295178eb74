"""A scenario's file as a collector, its cells as items, and verdicts as pytest's outcomes."""

import textwrap
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

from harness.errors import ReproError
from harness.loading import load_scenario
from harness.plugin import ENGINE_MARKERS, RESULT_PROPERTY
from harness.plugin.running import Running
from harness.redaction import readable
from harness.results.model import StoredResult
from harness.run.cell import Cell
from harness.run.schedule import run_order
from harness.sandbox.rehearsal import Rehearsal
from harness.scenario.catalog import folders_in
from harness.terminal import plain

_RUNNING = pytest.StashKey[Running]()
_WORKER_DIED = "The pytest worker died while it ran this cell, perhaps for lack of memory. Run it again."
_SURPRISES = {"reproduced": "A regression", "passed": "An unexpected fix", "other-failure": "A new failure"}


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator["CellItem"]:
        if _RUNNING not in self.config.stash:
            self.config.stash[_RUNNING] = Running(self.config)
            self.config.pluginmanager.register(_Hooks())
        try:
            cells = self.config.stash[_RUNNING].cells_of(load_scenario(self.path.parent))
        except ReproError as error:
            raise self.CollectError(plain(error).plain) from None
        for inner in folders_in(self.path.parent):
            self.warn(
                pytest.PytestCollectionWarning(f"{inner} is left out, as a file of this scenario. Move it.")
            )
        for cell in cells:  # xdist can send no name that is not UTF-8.
            name = item_name(cell, self.config.stash[_RUNNING].rehearsal)
            yield CellItem.from_parent(self, name=name, nodeid=readable(f"{self.nodeid}::{name}"), cell=cell)


def item_name(cell: Cell, rehearsal: Rehearsal | None = None) -> str:
    """As in emulated[vllm-0.9.1+vllm-ascend-0.9.1]: only characters that -k accepts."""
    pins = "+".join(str(pin).replace("==", "-") for pin in cell.target.pins)
    # A CI system keeps a test's history by its name, and a rehearsal is not the real variant's.
    variant = f"{cell.variant}-rehearsed-{rehearsal.profile}" if rehearsal else cell.variant
    return f"{variant}[{pins}]" if pins else variant


class CellItem(pytest.Item):
    def __init__(self, *, cell: Cell, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.cell = cell
        self.next_cell: Cell | None = None
        self.add_marker(cell.hardware.kind)
        if cell.hardware.emulated or self.config.stash[_RUNNING].rehearsal:
            self.add_marker("emulated")
        for engine in ENGINE_MARKERS.keys() & cell.target.names:
            self.add_marker(ENGINE_MARKERS[engine])

    def setup(self) -> None:
        """The cell runs here, because only a failure in set-up is an error to pytest."""
        if self.config.getoption("setuponly", False):
            return
        try:
            stored = self.config.stash[_RUNNING].run(self.cell, self._coming())
        except ReproError as error:
            _fail(str(error))
        self._stored, result = stored, stored.result
        self.user_properties += _properties(stored)
        if result.verdict == "error":
            _fail(_account(stored))
        if result.verdict in ("skipped", "not-applicable"):
            if self.cell.expect and not self._is_stood_in_for():
                _fail(f"Expected {self.cell.expect}. {_account(stored)}")
            pytest.skip(_headline(stored))

    def _is_stood_in_for(self) -> bool:
        """Whether another variant runs this target, as the emulated one does where there is no device."""
        running = self.config.stash[_RUNNING]
        cells = (item.cell for item in self.session.items if isinstance(item, CellItem))
        return not running.can_hold(self.cell) and any(
            (cell.scenario, cell.target) == (self.cell.scenario, self.cell.target) and running.can_hold(cell)
            for cell in cells
        )

    def runtest(self) -> None:
        stored = self._stored
        if stored.result.surprise:
            _fail(
                f"{_SURPRISES[stored.result.verdict]}: expected {stored.result.expected}. {_account(stored)}"
            )
        if stored.result.verdict == "other-failure" and stored.result.expected is None:
            _fail(_account(stored))
        if stored.result.verdict not in ("passed", self.cell.expect):
            pytest.xfail(_headline(stored))
            _fail(_account(stored))  # Reached with --runxfail.

    def reportinfo(self) -> tuple[Path, int, str]:
        return Path(readable(str(self.path))), 0, str(self.cell)

    def _coming(self) -> Iterator[Cell]:
        if hasattr(self.config, "workerinput"):  # An xdist worker knows only its next item.
            yield from filter(None, [self.next_cell])
        else:
            later = self.session.items[self.session.items.index(self) + 1 :]
            yield from (item.cell for item in later if isinstance(item, CellItem))


class _Hooks:
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Bring cells of one environment together. Other tests keep their places."""
        ours = [(place, item) for place, item in enumerate(items) if isinstance(item, CellItem)]
        for (place, _), index in zip(ours, run_order([item.cell for _, item in ours]), strict=True):
            items[place] = ours[index][1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if isinstance(item, CellItem) and isinstance(nextitem, CellItem):
            item.next_cell = nextitem.cell

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """A skip is the scenario's, not this file's."""
        report = yield
        if isinstance(item, CellItem):
            report.keywords = {readable(word): value for word, value in report.keywords.items()}
        if isinstance(item, CellItem) and isinstance(report.longrepr, tuple):
            report.longrepr = readable(str(item.path)), 1, report.longrepr[2]
        return report


def report_crash(config: pytest.Config, file: Path, report: pytest.TestReport) -> None:
    """In xdist's controller: make the death of a worker the error of the cell that it was running."""
    running = Running(config)
    for cell in running.cells_of(load_scenario(file.parent)):
        if report.nodeid.endswith(f"::{item_name(cell, running.rehearsal)}"):
            stored = running.store_error(cell, _WORKER_DIED)
            report.when, report.longrepr = "setup", _account(stored)
            report.user_properties += _properties(stored)


def _properties(stored: StoredResult) -> list[tuple[str, object]]:
    return [
        ("repro_verdict", stored.result.verdict),
        ("repro_expected", stored.result.expected or ""),
        ("repro_emulated", stored.result.emulated),
        *[("repro_rehearsal", stored.result.rehearsal)] * bool(stored.result.rehearsal),
        (RESULT_PROPERTY, readable(str(stored.folder or ""))),
    ]


def _headline(stored: StoredResult) -> str:
    result = stored.result
    remarks = "; ".join(
        filter(None, ["emulated" * result.emulated, "flaky: " * result.flaky + result.counts, result.changes])
    )
    return plain(f"{result.verdict}{f' ({remarks})' * bool(remarks)}: {result.reason}").plain


def _account(stored: StoredResult) -> str:
    lines = [_headline(stored)]
    if stored.result.deciding and (sighting := stored.result.deciding.sighting):
        lines += [f"{sighting.step}.log, from line {sighting.line}:", textwrap.indent(sighting.text, "    ")]
    if stored.folder:
        lines.append(f"Result: {stored.folder}")
    return "\n".join(lines)


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(plain(message).plain, pytrace=False) from None
