"""A cell: one scenario, variant and target."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from harness.environment.models.spelling import PREFIX
from harness.environment.recipes import Device
from harness.judge.verdicts import Verdict
from harness.run.changes import Changes
from harness.scenario.format import Environment, Hardware, Scenario
from harness.scenario.versions import Target

if TYPE_CHECKING:
    from harness.run.attendance import Attendance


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
    backend: Literal["venv", "docker"] | None = None
    """None is Docker for real devices where an engine answers, and venv otherwise."""
    image: Literal["built", "official"] | None = None
    base_image: str | None = None
    confirm_surprise: bool = True
    """Whether a cell of one attempt gets a second when the first is a surprise. Not in a bisection."""
    no_confirm: bool = False
    """The user does without that second attempt."""
    expect: Verdict | None = None
    """Overrides what the scenario expects."""
    changes: Changes = field(default_factory=Changes)
    """`scenario` has them applied already."""
    attendance: "Attendance | None" = None
    confine: bool = False
    """The user asks for confinement, whatever the scenario says."""
    last_verdict: Verdict | None = None
    """What the cell gave before. Another verdict is confirmed, as a surprise is."""

    @property
    def confined(self) -> bool:
        return self.environment.confined

    @property
    def confirms(self) -> bool:
        return self.confirm_surprise and not self.no_confirm and not self.attendance

    @property
    def attempts_wanted(self) -> int:
        return self.attempts or self.scenario.document.attempts

    @property
    def hardware(self) -> Hardware:
        return self.scenario.variants[self.variant].hardware

    @property
    def device(self) -> Device:
        return "emulated" if self.hardware.emulated else self.hardware.kind

    @cached_property
    def environment(self) -> Environment:
        wishes = Environment.model_construct(as_of=self.as_of, confined=self.confine)
        return self.scenario.environment(self.variant).overlaid(wishes)

    @property
    def has_tiny_models(self) -> bool:
        """Whether it has models, and all of them are tiny."""
        sources = self.scenario.variants[self.variant].all_models.values()
        return bool(sources) and all(source.startswith(PREFIX) for source in sources)

    def texts(self) -> Iterator[str]:
        """Its steps, its `vars` and its scripts, in which to look for a flag."""
        yield from (str(value) for step in self.scenario.document.steps for value in dict(step).values())
        yield repr(self.scenario.variants[self.variant].vars)
        for suffix in ("py", "sh", "yaml"):
            yield from (file.read_text(errors="replace") for file in self.scenario.folder.glob(f"*.{suffix}"))

    def __str__(self) -> str:
        return f"{self.scenario.id} [{self.variant}] {self.target}".strip()
