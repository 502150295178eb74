"""What a reduction found."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Item:
    kind: str
    """`step`, `devices`, `flag`, `variable`, `field`, `header`, `count`, `concurrency` or `model`."""
    name: str
    """As the scenario has it, such as `--block-size 16`. For a number, as in `8 -> 2`."""
    where: str
    reason: str = ""
    """Why it was kept."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + f" ({self.where})" * (
            self.kind not in ("step", "devices", "model")
        )


@dataclass(frozen=True)
class Reduction:
    status: Literal["reduced", "out-of-runs", "undecided"]
    """With each of them, the scenario in `path` was seen to reproduce."""
    path: Path
    scenario: str
    variant: str
    target: str
    emulated: bool
    kept: list[Item]
    removed: list[Item]
    runs: int
    """The new ones."""
    reused: int
    passes_on: str | None
    """The fixed target on which the new scenario was seen to pass."""
    errors: list[str]
    """Each trial that failed on our side."""
    notes: list[str]
    trials: Path

    @property
    def summary(self) -> str:
        ending = {
            "reduced": "",
            "out-of-runs": "--max-runs is used up, so this is the best so far. Repeat the command to go on.",
            "undecided": "Runs failed on our side, so some of what is kept may not be needed. "
            "Repeat the command to try those again.",
        }[self.status]
        on = f" on {self.target}" * bool(self.target) + " (emulated)" * self.emulated
        lines = [
            *(f"Removed  {item}" for item in self.removed),
            *(f"Kept     {item}: {item.reason}" for item in self.kept),
            *(f"Error    {text}" for text in self.errors),
            *(f"Note     {text}" for text in self.notes),
            "",
            f"{len(self.removed)} removed and {len(self.kept)} kept, "
            f"after {self.runs} new runs and {self.reused} stored ones. {ending}".rstrip(),
            f"The new scenario reproduces{on}"
            + f", and passes on {self.passes_on}" * bool(self.passes_on)
            + ":",
            f"  repro run {shlex.quote(str(self.path))}",
        ]
        return "\n".join(lines)
