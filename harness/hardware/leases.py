"""Share the host between all harness processes on it, whoever runs them. A lease ends with its holder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.files import hold
from harness.progress import Progress


def lease_folder() -> Path:
    # Not under TMPDIR or the cache, which differ between users and CI jobs.
    folder = Path(os.environ.get("REPRO_LEASES") or "/tmp/repro-matrix-leases")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


@contextmanager
def lease_host(progress: Progress, *, alone: bool) -> Iterator[None]:
    """A cell on the host's own network runs alone: its ports are everyone's."""

    def announce() -> None:
        progress.note("Waiting for another cell on this host")

    folder = lease_folder()
    with ExitStack() as lease:
        # Without the turnstile, cells that share the host could keep one that needs it alone out for ever.
        with hold(folder / "turnstile", on_wait=announce):
            lease.enter_context(hold(folder / "host", shared=not alone, on_wait=announce))
        yield
