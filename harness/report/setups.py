"""What a variant ran on. Results from different devices, architectures or backends never share a row."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from harness.report.runs import Run

_DEVICES = {"cpu": "CPU", "cuda": "CUDA", "ascend": "Ascend"}


class Setup(NamedTuple):
    variant: str
    emulated: bool
    kind: str
    device_model: str
    architecture: str
    backend: str
    profile: str = ""
    """Of an emulated device, if the variant names one."""

    @property
    def hardware(self) -> str:
        """`emulated`, `real` or `cpu`."""
        return "emulated" if self.emulated else "cpu" if self.kind == "cpu" else "real"

    @property
    def device(self) -> str:
        """As in "emulated CUDA", "emulated CUDA h100" or "real NVIDIA H100"."""
        name = self.device_model or _DEVICES.get(self.kind, self.kind)
        return name if self.hardware == "cpu" else f"{self.hardware} {name} {self.profile}".rstrip()

    def allows(self, fuller: "Setup") -> bool:
        return all(mine in ("", theirs) for mine, theirs in zip(self, fuller, strict=True))


def by_setup(runs: Iterable[Run]) -> dict[Setup, list[Run]]:
    """Share out one scenario's runs, real devices first. A run that ended early lacks some of the facts."""
    own = [(setup_of(run), run) for run in runs]
    distinct = sorted({setup for setup, _ in own})
    fullest = [one for one in distinct if not any(one != other and one.allows(other) for other in distinct)]
    homes = {setup: [other for other in fullest if setup.allows(other)] for setup in distinct}
    rows = defaultdict(list)
    for setup, run in own:
        # What happened on an unknown device must not be put down to one of several.
        is_placed = not setup.architecture or (len(homes[setup]) == 1 and not run.is_about_engine)
        rows[homes[setup][0] if is_placed else setup].append(run)
    return {setup: rows[setup] for setup in sorted(rows, key=lambda setup: (setup.emulated, setup))}


def setup_of(run: Run) -> Setup:
    result = run.result
    architecture = "" if result.verdict in ("skipped", "not-applicable") else result.machine.architecture
    return Setup(
        result.variant,
        result.emulated,
        result.hardware.kind,
        result.device_model or "",
        architecture,
        result.backend or "",
        result.hardware.profile or "",
    )
