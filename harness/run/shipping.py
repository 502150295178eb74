"""Which locks belong under images/locks."""

from collections.abc import Sequence
from contextlib import suppress

from harness.environment.models import tiny, workshop
from harness.environment.models.spelling import parse
from harness.environment.models.store import is_generated
from harness.environment.request import LockRequest
from harness.errors import SetupError
from harness.run.cell import Cell
from harness.run.selection import check_releases
from harness.run.services import Services
from harness.scenario.format import Scenario
from harness.scenario.versions import Target

_ASCEND_HOSTS = ("aarch64", "x86_64")


def locks_to_ship(
    scenarios: Sequence[Scenario], at: Sequence[Target], variant: str | None, services: Services
) -> list[tuple[Cell, LockRequest]]:
    """Each lock once, with the first cell that needs it.

    Real Ascend cells get one for either architecture. The maker of tiny models has its own.
    """
    cells = [
        Cell(scenario, name, target)
        for scenario in scenarios
        for name in scenario.variants
        for target in at or (*scenario.document.versions.targets, *scenario.document.baselines)
        if variant in (None, name) and not target.follows_latest
    ]
    found: dict[str, tuple[Cell, LockRequest]] = {}
    for cell in cells:
        sources = cell.scenario.variants[cell.variant].all_models.values()
        if any(is_generated(source) and parse(source).base not in tiny.NAMES for source in sources):
            found.setdefault((request := workshop.lock_request()).file_name, (cell, request))
    for cell in cells:
        _, official = services.images.official(cell.target, cell.device, None) or (None, None)
        if official and official.no_lock:
            continue
        with suppress(SetupError):  # Resolving meets the same error, and it is told then.
            check_releases(cell, services, from_file=not at)
        for architecture in _ASCEND_HOSTS if cell.device == "ascend" else ("",):
            request = services.lock_request(cell, architecture)
            found.setdefault(request.file_name, (cell, request))
    return list(found.values())
