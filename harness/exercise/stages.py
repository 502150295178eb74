"""The stages of an exercise on one kind of device."""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from harness.errors import ReproError, SetupError, UsageError, explain_os_error
from harness.exercise.leftovers import Holdings, await_release, processes_with
from harness.exercise.victim import killed_afterwards
from harness.loading import load_scenario
from harness.progress import format_bytes
from harness.results.model import Result
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.pipeline import run_cell
from harness.run.selection import Selection, expand_target, select_cells
from harness.run.services import Services
from harness.sandbox.devices import describe

SCENARIOS = Path(__file__).with_name("scenarios")
_CONFORMANCE = {"cuda": "conformance", "ascend": "conformance-npu"}
_IF_SHARED = "If another run used the machine meanwhile, repeat the exercise when it is idle."

Status = Literal["ok", "failed", "not run"]


@dataclass(frozen=True)
class Stage:
    name: str
    kind: str | None
    status: Status
    text: str
    seconds: float = 0


@dataclass(frozen=True)
class Wishes:
    at: str | None = None
    backend: Literal["venv", "docker"] | None = None
    image: Literal["built", "official"] | None = None
    base_image: str | None = None

    @property
    def flags(self) -> list[str]:
        given = {
            "--at": self.at,
            "--backend": self.backend,
            "--image": self.image,
            "--base-image": self.base_image,
        }
        return [f"{flag}={value}" for flag, value in given.items() if value]


@dataclass
class Course:
    """All its cells have one target, and so one environment."""

    kind: str
    engine: Cell
    conformance: Cell
    wishes: Wishes
    services: Services
    store: ResultStore
    _before: Holdings | None = None
    _results: list[Result] = field(default_factory=list)

    @classmethod
    def plan(cls, kind: str, wishes: Wishes, services: Services, folder: Path) -> Self:
        """Raises UsageError for bad input. `folder` gets the results and logs."""
        conformance = load_scenario(SCENARIOS / _CONFORMANCE[kind])
        wishes = replace(wishes, at=wishes.at or str(conformance.document.versions.reported))
        targets = expand_target(wishes.at or "", services.index)
        if len(targets) > 1:
            raise UsageError(f"--at: {wishes.at} is {len(targets)} releases. Name one.")
        selection = Selection(targets, hardware=kind, backend=wishes.backend, no_confirm=True)
        selection = replace(selection, image=wishes.image, base_image=wishes.base_image)
        cells = select_cells([load_scenario(SCENARIOS / "engine"), conformance], selection, services)
        return cls(kind, cells[0], cells[1], wishes, services, ResultStore(folder, services.redactor))

    def run(self) -> Iterator[Stage]:
        """A stage that fails does not stop the later ones."""
        stages: dict[str, Callable[[], tuple[Status, str]]] = {
            "discovery": self._discover,
            "engine": lambda: self._run_cell(self.engine),
            "conformance": lambda: self._run_cell(self.conformance),
            "release": self._release,
            "kill -9": self._kill,
        }
        for name, stage in stages.items():
            self.services.progress.note(f"Stage {name!r} on {self.kind}")
            started = time.monotonic()
            try:
                status, text = stage()
            except ReproError as error:
                status, text = "failed", str(error)
            except OSError as error:
                status, text = "failed", explain_os_error(error)
            except Exception:
                status, text = "failed", f"This is a fault in repro itself.\n{traceback.format_exc()}"
            yield Stage(name, self.kind, status, text, round(time.monotonic() - started, 1))

    def _discover(self) -> tuple[Status, str]:
        self._before = Holdings.now(self.kind, self.services)
        found = describe(self.services.machine.inventory(self.kind))
        free = (item for name, item in self._before.devices.items() if name not in self._before.leased)
        if troubles := [device.trouble for device in free if device.trouble]:
            raise SetupError(f"{found}, but {'; '.join(troubles)}. End what holds it, or have it mended.")
        return "ok", found

    def _run_cell(self, cell: Cell) -> tuple[Status, str]:
        self._results.append(result := run_cell(cell, self.services, self.store).result)
        where = f"{result.target} in {result.backend}" if result.backend else result.target
        if result.verdict == "passed":
            return "ok", f"{where}: passed"
        advice = " Another release may run here: pass --at." * (result.verdict == "skipped")
        return "failed", f"{where}: {result.verdict}: {result.reason}{advice}"

    def _release(self) -> tuple[Status, str]:
        if not (self._before and any(result.attempts for result in self._results)):
            return "not run", "No cell got as far as its device."
        if left := await_release(self.kind, self._before, self.services):
            return "failed", f"After the cells, {'; '.join(left)}. {_IF_SHARED}"
        return "ok", "The leases and the devices' memory are free again."

    def _kill(self) -> tuple[Status, str]:
        if not (self._results and self._results[0].attempts):
            return "not run", "The engine did not get as far as its device."
        services, root = self.services, self.store.root
        arguments = [str(self.engine.scenario.folder), f"--variant={self.engine.variant}", *self.wishes.flags]
        arguments += [f"--rehearse={services.rehearsal}"] * bool(services.rehearsal)
        arguments += ["--var=hold=true", f"--results={root / f'killed-{self.kind}'}"]
        before = Holdings.now(self.kind, services)
        with (
            services.progress.task("Starting the engine under a harness that is then killed"),
            killed_afterwards(arguments, services.progress.detail) as victim,
        ):
            (root / f"killed-{self.kind}.log").write_text(victim.output, encoding="utf-8")
            during, processes = Holdings.now(self.kind, services), processes_with(victim.mark)
        if not victim.holds:
            return "failed", f"The cell ended before it could be killed. See killed-{self.kind}.log."
        leased, grown = during.leased - before.leased, during.memory_beyond(before)
        held = max((grown.get(name, 0) for name in leased), default=0)
        if left := await_release(self.kind, before, services, processes=processes, held=max(held, 0)):
            return "failed", f"After the kill, {'; '.join(left)}. {_IF_SHARED}"
        if not leased:
            return "failed", "The engine ran, but no device was leased."
        if held <= 0:
            return "failed", (
                "The driver showed no memory in use on the leased device while the engine ran. "
                "The engine may have used another device."
            )
        containers = during.containers - before.containers
        had = f"leases: {len(leased)}, processes: {len(processes)}, containers: {len(containers)}"
        return "ok", f"All that the cell held is free again ({had}, device memory: {format_bytes(held)})."
