"""Run a candidate, or find its stored attempts."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness.errors import UsageError
from harness.files import owned_folder
from harness.judge.attempt import judge
from harness.judge.evidence import Evidence, load_evidence
from harness.judge.verdicts import ABOUT_THE_ENGINE, Judgement
from harness.loading import load_scenario
from harness.reduce.candidates import Candidate
from harness.results.model import StoredResult, attempt_folder
from harness.results.reading import read_results
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.materials import snapshot_scenario
from harness.run.pipeline import intended_result, run_cell
from harness.run.resume import repeats
from harness.run.selection import Selection, select_cells
from harness.run.services import Services
from harness.scenario.format import Scenario
from harness.scenario.planning import COMPARISON_FILE
from harness.scenario.snapshot import private_files
from harness.scenario.versions import Target

FOLDER = ".reductions"
"""Within the results folder. No reader of results looks into a hidden folder, so no matrix shows a trial."""


class OutOfRunsError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    scenario: Scenario
    judgement: Judgement
    evidence: Evidence | None


@dataclass(frozen=True)
class Finding:
    answer: Literal["yes", "no", "unknown"]
    reason: str


class Trials:
    def __init__(
        self,
        original: Scenario,
        selection: Selection,
        services: Services,
        results: Path,
        most_runs: int,
        stack: ExitStack,
    ) -> None:
        self.runs = 0
        self.reused = 0
        self.store = ResultStore(results / FOLDER / original.id, services.redactor)
        self.store.check()
        self._name = original.folder.name
        self._selection = selection
        self._services = services
        self._most_runs = most_runs
        self._known = read_results([self.store.root]).results
        self._counted: set[Path | None] = set()
        # One copy serves all trials, so that an edit of the original changes none of them.
        self._copy = snapshot_scenario(original, services, results, stack)
        if not (original.folder / COMPARISON_FILE).exists():
            (self._copy / COMPARISON_FILE).unlink(missing_ok=True)
        for file in private_files(self._copy):
            file.chmod(0o600 | file.stat().st_mode & 0o100)

    def lay_out(self, candidate: Candidate, folder: Path) -> Scenario:
        """Raises UsageError if it is no valid scenario."""
        shutil.copytree(self._copy, folder, symlinks=True)
        for name, text in candidate.texts.items():
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise UsageError(f"{name} belongs to a model's folder, which is never changed.")
            (folder / name).write_text(text, encoding="utf-8")
        return load_scenario(folder)

    @contextmanager
    def opened(self, candidate: Candidate) -> Iterator[Scenario]:
        with owned_folder(self._services.scratch, "candidate-") as scratch:
            yield self.lay_out(candidate, scratch / self._name)

    def ask(
        self,
        candidate: Candidate,
        target: Target,
        attempts: int,
        title: str,
        objection: Callable[[Run], str | None],
    ) -> Finding:
        """Whether one of the attempts meets no objection. Raises OutOfRunsError, or as `lay_out` does."""
        with self.opened(candidate) as scenario:
            (cell,) = select_cells([scenario], replace(self._selection, at=[target]), self._services)
            cell = replace(cell, attempts=1, confirm_surprise=False)
            stored = self._stored(cell)
            results = itertools.chain(stored, (self._run(cell, title) for _ in itertools.count()))
            for result in itertools.islice(results, max(attempts, len(stored))):
                self.reused += result.folder not in self._counted
                self._counted.add(result.folder)
                run = _read(scenario, result)
                if not _tells(run):
                    return Finding("unknown", f"{run.judgement.verdict}: {run.judgement.reason}")
                if (reason := objection(run)) is None:
                    return Finding("yes", run.judgement.reason)
        return Finding("no", reason or "")

    def _stored(self, cell: Cell) -> list[StoredResult]:
        """An `error` says nothing, and is tried again."""
        known = [
            item for item in self._known if item.result.target == str(cell.target) and item.result.attempts
        ]
        intended = intended_result(cell, self._services, self.store.root) if known else None
        found = (item for item in known if intended and repeats(intended, item.result, cell.base_image))
        return [item for item in found if _tells(_read(cell.scenario, item))]

    def _run(self, cell: Cell, title: str) -> StoredResult:
        if self.runs == self._most_runs:
            raise OutOfRunsError
        self.runs += 1
        with self._services.progress.cell(f"run {self.runs}", title):
            stored = run_cell(cell, self._services, self.store)
            self._services.progress.note(f"{stored.result.verdict}: {stored.result.reason}")
        self._known.append(stored)
        self._counted.add(stored.folder)
        return stored


def _read(scenario: Scenario, stored: StoredResult) -> Run:
    result = stored.result
    if not (stored.folder and result.attempts):
        return Run(scenario, Judgement(verdict=result.verdict, reason=result.reason), None)
    try:
        return Run(scenario, result.attempts[0], load_evidence(attempt_folder(stored.folder, 1)))
    except (OSError, ValueError) as error:
        reason = result.reason if result.verdict == "error" else f"Its evidence cannot be read: {error}"
        return Run(scenario, Judgement(verdict="error", reason=reason), None)


def _tells(run: Run) -> bool:
    """Whether it says if the symptom shows.

    A draft turns a failure of its own, such as a refused request, into `error`. A trial causes those on
    purpose. A draft from an earlier release ends with a helper that fails, so that it cannot pass. That
    `error` comes after all the engine's steps. Both do say that the symptom did not show.
    """
    if run.evidence is None or run.judgement.verdict in ABOUT_THE_ENGINE:
        return run.evidence is not None
    if run.scenario.document.draft:
        return judge(run.scenario, run.evidence, as_finished=True).verdict == "other-failure"
    last, faults = run.scenario.document.steps[-1], run.evidence.faults
    blame = f"The helper {run.scenario.step_ids[-1]!r} exited"
    is_guard = last.kind == "run" and last.condition is not None
    return is_guard and bool(faults) and all(fault.message.startswith(blame) for fault in faults)
