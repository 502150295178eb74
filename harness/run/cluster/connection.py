"""Join a Ray cluster for the length of a run."""

import copy
import logging
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import ray

from harness import locations
from harness.errors import SetupError, UsageError
from harness.files import owned_folder
from harness.results.model import StoredResult
from harness.results.writing import ResultStore
from harness.run.cell import Cell
from harness.run.cluster.courier import Courier
from harness.run.cluster.dispatch import Dispatch
from harness.run.cluster.nodes import ClusterMachine
from harness.run.cluster.roster import Roster, last_line
from harness.run.resume import EarlierResults
from harness.run.schedule import Finishing
from harness.run.services import Services

# Ray reads these as it is imported. Under `uv run`, it would otherwise upload the working folder.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


class Cluster:
    def __init__(self, roster: Roster, services: Services) -> None:
        self._roster = roster
        self.services = copy.copy(services)
        """For choosing cells: its machine is the whole cluster."""
        self.services.machine = ClusterMachine(list(roster.nodes))

    def run_cells(
        self, cells: Sequence[Cell], store: ResultStore, *, most: int | None, earlier: Sequence[StoredResult]
    ) -> Finishing:
        for cell in cells:
            if (pin := cell.target.unreleased) and pin.origin and pin.origin.folder:
                raise UsageError(
                    f"--ray: the checkout {pin.origin.folder} does not travel to other nodes. "
                    "Push it and name it as git+URL@REV, or leave out --ray."
                )
        courier = Courier(self.services, store, earlier)
        return Dispatch(self._roster, courier, self.services, store, EarlierResults(earlier)).run(cells, most)


@contextmanager
def connect(address: str, services: Services) -> Iterator[Cluster]:
    """Leaving the context ends the cells that still run, and so does the death of this process."""
    try:
        with services.progress.task(f"Joining the Ray cluster at {address}"):
            with owned_folder(services.scratch, "upload-") as folder:
                _initialise(address, _copy_ourselves(folder / "copy"))
            roster = Roster(services.progress)
            roster.gather()
        if not roster.nodes:
            raise SetupError("No node of the cluster can run cells. See that one offers CPUs: `ray status`.")
        services.progress.note(f"Nodes: {', '.join(node.name for node in roster.nodes)}")
        yield Cluster(roster, services)
    except ray.exceptions.RayError as error:
        raise SetupError(f"The cluster failed ({last_line(error)}). Mend it, and pass --resume.") from error
    finally:
        ray.shutdown()


def _copy_ourselves(folder: Path) -> Path:
    """Our code and data travel too, so that no node can judge by another version of them."""
    left_out = shutil.ignore_patterns("__pycache__", "shipped")
    shutil.copytree(locations.PACKAGE, folder / locations.PACKAGE.name, ignore=left_out)
    shutil.copytree(locations.shipped_images(), folder / "images")
    return folder


def _initialise(address: str, ourselves: Path) -> None:
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            address=address,
            runtime_env={"working_dir": str(ourselves)},
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
        raise SetupError(
            f"The Ray cluster at {address} cannot be joined: {str(error).strip()}\n"
            "Run on one of its nodes, with its versions of Ray and Python, and its token."
        ) from error
    finally:
        signal.signal(signal.SIGTERM, on_termination)  # Ray puts in a handler of its own.
