"""Find a stored result that running a cell again would only repeat."""

from collections.abc import Iterable

from harness.judge.verdicts import ABOUT_THE_ENGINE
from harness.results import Result, StoredResult
from harness.run.cell import Cell


def _identity(result: Result) -> tuple[object, ...]:
    return (
        (result.scenario, result.scenario_digest, result.inputs_digest, result.variant, result.target),
        result.lock and result.lock.digest,
        (result.emulator, result.profile),
        (result.hardware, result.device_model, result.backend),
    )


def repeats(intended: Result, earlier: Result, base_image: str | None = None) -> bool:
    """Whether both are of the same scenario, environment and device, and on the base if one is asked for."""
    is_on_base = base_image is None or earlier.image is None or earlier.image.base == base_image
    return is_on_base and _identity(intended) == _identity(earlier)


class Earlier:
    def __init__(self, results: Iterable[StoredResult] = ()) -> None:
        """`results` come oldest first."""
        self._newest = {_identity(stored.result): stored for stored in results}
        self._ran = {
            (result.scenario, result.variant, result.target)
            for result in (stored.result for stored in self._newest.values())
            if result.verdict in ABOUT_THE_ENGINE
        }

    def has_run(self, cell: Cell) -> bool:
        """A guess, made before the cell's lock is known, that `find` will find it."""
        return (cell.scenario.id, cell.variant, str(cell.target)) in self._ran

    def find(self, intended: Result, attempts: int, cell: Cell | None = None) -> StoredResult | None:
        """`intended` says all that is known before the cell runs. With no `attempts`, it will not run."""
        stored = self._newest.get(_identity(intended))
        if stored is None or stored.result.verdict == "error" or len(stored.result.attempts) < attempts:
            return None
        if cell and not repeats(intended, stored.result, cell.base_image):
            return None
        if cell and cell.confirm_surprise and stored.result.surprise and len(stored.result.attempts) == 1:
            return None  # A bisection's single run: a surprise takes two.
        return stored if attempts or stored.result.verdict == intended.verdict else None
