"""A plan: a scenario's steps for one cell, with every template rendered. It is all that the driver sees."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Planned(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    may_fail: bool = False
    helper: bool = False
    host: int = 0


class _PlannedProcess(_Planned):
    command: str
    timeout: float
    env: dict[str, str] = Field(default_factory=dict)
    devices: list[int] | None = None
    observed_command: str | None = None
    """What runs in place of `command`, if that would hide output."""
    observed_scripts: dict[str, str] = Field(default_factory=dict)
    """The same for the shell scripts that it runs: their text, by path."""
    follow_files: bool = False
    """Whether the log gets what the step's processes print into files."""


class PlannedServe(_PlannedProcess):
    kind: Literal["serve"] = "serve"
    port: int
    ready: str | None
    listens: bool = True
    """One that does not is ready once it has started, and alive until it exits."""


class PlannedRun(_PlannedProcess):
    kind: Literal["run"] = "run"
    result: str | None = None


class PlannedRequest(_Planned):
    kind: Literal["request"] = "request"
    path: str
    port: int
    timeout: float
    payload: str | None = None
    """The JSON text to send."""
    body: str | None = None
    """The file to send."""
    headers: dict[str, str] = Field(default_factory=dict)
    count: int | None = None
    concurrency: int = 1
    background: bool = False
    leave_after: float | None = None
    address: str | None = None
    """The server's, if it is on another host than the step."""


class PlannedWait(_Planned):
    kind: Literal["wait"] = "wait"
    seconds: float


class PlannedMemory(_Planned):
    kind: Literal["memory"] = "memory"
    server: str


class PlannedStop(_Planned):
    kind: Literal["stop"] = "stop"
    server: str
    timeout: float


PlannedStep = Annotated[
    PlannedServe | PlannedRun | PlannedRequest | PlannedWait | PlannedMemory | PlannedStop,
    Field(discriminator="kind"),
]


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    steps: list[PlannedStep]
    left_out: list[str] = Field(default_factory=list)
    """The steps whose `if` did not hold."""
    names: dict[str, object] = Field(default_factory=dict)
    """What templates saw, for `when` to see too: vars, models and ports."""
    packages: dict[str, str] = Field(default_factory=dict)
    """The installed versions, for `installed()`."""
    emulated: bool = False
    real_devices: bool = False
    withheld: list[str] = Field(default_factory=list)
    """The packages that a recipe left out. Their absence is not the engine's failure."""
    withheld_modules: list[str] = Field(default_factory=list)
    """Those of the locked packages that only a device can use, and that an emulated cell does not install."""
    withheld_files: list[str] = Field(default_factory=list)
    """Glob patterns of such files, below site-packages."""
    hub: dict[str, str] = Field(default_factory=dict)
    """The paths of the models that answer to a Hub id, by that id."""
    doubts: list[str] = Field(default_factory=list)
    """Why the symptom could go unnoticed. `check` and the run warn of each."""
    gaps: list[str] = Field(default_factory=list)
    """What the variant lacks of its report."""

    def qualify(self, reason: str) -> str:
        """The reason for a pass, with what speaks against it."""
        return f"{reason} But the symptom may have been missed. {self.doubts[0]}" if self.doubts else reason
