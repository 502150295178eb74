"""A cell: one scenario, variant and target."""

import datetime
from dataclasses import dataclass

from harness.environment.recipes import Device
from harness.scenario import Hardware, Scenario
from harness.scenario.format import Environment
from harness.versions import Target


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    variant: str
    target: Target
    as_of: datetime.date | None = None
    """Overrides the scenario's own day."""
    attempts: int | None = None
    """Overrides the scenario's own number."""
    ruled_out: str | None = None
    """Why the cell is skipped, whatever the machine has."""

    @property
    def hardware(self) -> Hardware:
        return self.scenario.variants[self.variant].hardware

    @property
    def device(self) -> Device:
        return "emulated" if self.hardware.emulated else self.hardware.kind

    @property
    def environment(self) -> Environment:
        return self.scenario.environment(self.variant).overlaid(Environment.model_construct(as_of=self.as_of))

    def __str__(self) -> str:
        return f"{self.scenario.id} [{self.variant}] {self.target}".strip()
