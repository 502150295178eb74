"""Run a cell's steps once, in a fresh sandbox."""

import itertools
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.backends import Job, Runtime
from harness.environment import Lock
from harness.evidence import Evidence
from harness.files import owned_folder
from harness.hardware import lease_host
from harness.models import Model
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.follow import follow
from harness.run.recorder import Recorder
from harness.run.variables import cell_variables, driver_steps
from harness.scenario import Facts, Plan, installed_among, make_plan

_LONGEST_TEMPORARY_ROOT = 12  # Engines put Unix sockets deep under TMPDIR, and such a path ends at 107 bytes.


@dataclass(frozen=True)
class Materials:
    """What a cell's attempts work with. All of it is on disk."""

    lock: Lock
    snapshot: Path
    models: Mapping[str, Model]
    source: Callable[[str], Path]

    def plan(self, cell: Cell, ports: Iterator[int], spell: Callable[[Path], str] = str) -> Plan:
        paths = {name: spell(model.path) for name, model in self.models.items()}
        facts = Facts(
            installed=installed_among(self.lock.versions),
            source=lambda package: spell(self.source(package)),
            model=paths.pop("model", None),
            models={name.removeprefix("models."): path for name, path in paths.items()},
            packages=self.lock.versions,
            free_ports=ports,
        )
        return make_plan(cell.scenario, cell.variant, facts)


@contextmanager
def run_attempt(cell: Cell, materials: Materials, runtime: Runtime, bench: Bench) -> Iterator[Evidence]:
    """Give the evidence. Its logs last as long as the context."""
    network = bool(cell.environment.network)
    on_host_network = network or runtime.weakness is not None
    with ExitStack() as stack:
        stack.enter_context(lease_host(bench.progress, alone=on_host_network))
        job = Job(
            folder=stack.enter_context(owned_folder(bench.scratch, "cell-")),
            temporary=stack.enter_context(owned_folder(_temporary_root(), "repro-")),
            read_only=[model.root for model in materials.models.values()],
            network=network,
        )
        shutil.copytree(materials.snapshot, job.scratch, symlinks=True)
        with ExitStack() as reservations:
            ports = _free_ports(reservations) if on_host_network else itertools.count(8000)
            plan = materials.plan(cell, ports, lambda path: _shell_safe(path, job.temporary))
        variables = {
            **cell_variables(job, cell.hardware),
            **runtime.variables,
            **bench.recipes.variables(materials.lock.versions, cell.device),
        }
        devices = [str(index) for index in range(cell.hardware.count)]
        job = replace(job, steps=driver_steps(plan, variables, cell.hardware, devices))
        recorder = Recorder(plan, job)
        with runtime.start(job) as driver:
            evidence = follow(driver, job, recorder, plan, cell.scenario.document.symptom, bench.progress)
        yield evidence


def _temporary_root() -> Path:
    chosen = tempfile.gettempdir()
    fits = len(chosen) <= _LONGEST_TEMPORARY_ROOT and shlex.quote(chosen) == chosen
    return Path(chosen if fits else "/tmp").resolve()


def _free_ports(reservations: ExitStack) -> Iterator[int]:
    while True:
        listener = reservations.enter_context(socket.socket())  # Held, so that no port comes twice.
        listener.bind(("", 0))
        yield listener.getsockname()[1]


def _shell_safe(path: Path, aliases: Path) -> str:
    """Spell a path as one word to the shell, and the same word in JSON: through a link if need be."""
    if shlex.quote(str(path)) == str(path):
        return str(path)
    for number in itertools.count():
        alias = aliases / f"path-{number}"
        if not alias.is_symlink():
            alias.symlink_to(path)
        if alias.readlink() == path:
            break
    return str(alias)
