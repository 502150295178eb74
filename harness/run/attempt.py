"""Run a cell's steps once, in a fresh sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.backends import Runtime
from harness.evidence import Evidence, Fault
from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.follow import follow
from harness.run.materials import Materials
from harness.run.recorder import Recorder
from harness.run.workspace import open_workspace


@contextmanager
def run_attempt(cell: Cell, materials: Materials, runtime: Runtime, bench: Bench) -> Iterator[Evidence]:
    """Give the evidence. Its logs last as long as the context."""
    with open_workspace(cell, materials, runtime, bench) as workspace:
        job, plan, symptom = workspace.job, workspace.plan, cell.scenario.document.symptom
        recorder = Recorder(plan, job)
        with runtime.start(job) as driver:
            evidence = follow(driver, job, plan, recorder, symptom, bench.progress, bench.clock)
        # Nobody saw when a device broke, so nothing but a pass can be trusted.
        broken = [
            Fault(message=f"After the cell, {fault}. Have it mended.", time=0, log_sizes={}, certain=False)
            for fault in bench.leases.faults(workspace.job.devices)
        ]
        yield evidence.model_copy(update={"faults": [*evidence.faults, *broken]})
