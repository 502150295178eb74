"""The shape of evidence. Times are seconds since the attempt began."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from harness.evidence.logs import Log
from harness.scenario.plan import Plan


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Response(_Record):
    status: int | None
    content_type: str = ""
    text: str = ""
    timed_out: bool = False
    problem: str | None = None
    """Why the answer did not come, or broke off."""
    seconds: float = 0
    left: bool = False
    """The client hung up, as its step asked."""
    dropped: int = 0
    """How many bytes came after `text`, and were not kept."""
    received: int | None = None
    """How many bytes came in all. `text` cannot tell, if they were not UTF-8."""
    arrivals: list[tuple[int, float]] = Field(default_factory=list)
    """For the pieces of a stream: how many bytes had come, after how many seconds."""

    @property
    def is_whole(self) -> bool:
        return self.status is not None and not (self.timed_out or self.left) and self.problem is None

    @property
    def truncated(self) -> bool:
        return self.dropped > 0

    @property
    def size(self) -> int:
        return self.received or len(self.text.encode(errors="replace")) + self.dropped


class Stack(_Record):
    pid: int
    command: str
    text: str
    """Empty if the process did not answer."""

    def __str__(self) -> str:
        return f"Process {self.pid}: {self.command}\n{self.text or 'It did not answer.'}"


class StepRecord(_Record):
    started: float
    ended: float | None = None
    """None if the cell ended first. A `serve` step ends when its server is ready, or never will be."""
    timed_out: bool = False
    exit_code: int | None = None
    ready: bool | None = None
    died: float | None = None
    stopped: float | None = None
    alive: bool | None = None
    """None if the cell was stopped before anyone looked."""
    result: str | None = None
    responses: list[Response] = Field(default_factory=list)
    memory: int | None = None
    """In bytes."""
    processes: int | None = None
    stacks: list[Stack] = Field(default_factory=list)
    """Of every Python process in the cell, when the step hung."""


class Fault(_Record):
    """A failure on our side. Nothing after it says anything about the engine."""

    message: str
    time: float
    log_sizes: dict[str, int]
    """How far each step's log had come, in bytes."""
    certain: bool = True
    """False for a shortage on the host, which may have hit something other than this cell."""


class Evidence(_Record):
    format: Literal[1] = 1
    plan: Plan
    steps: dict[str, StepRecord]
    faults: list[Fault] = Field(default_factory=list)
    stopped_early: bool = False
    stand_ins: list[str] = Field(default_factory=list)
    seconds: float = 0
    logs: dict[str, Log] = Field(default_factory=dict, exclude=True)
    """By step. They are stored as files of their own."""

    def before(self, fault: Fault) -> Self:
        """The evidence as it stood when the fault came."""
        steps = {
            step: _as_it_stood(record, fault.time)
            for step, record in self.steps.items()
            if record.started < fault.time
        }
        logs = {step: log.cut(fault.log_sizes.get(step, 0)) for step, log in self.logs.items()}
        return type(self)(plan=self.plan, steps=steps, logs=logs)


def _as_it_stood(record: StepRecord, time: float) -> StepRecord:
    if record.ended is None or record.ended >= time:
        return StepRecord(started=record.started)
    if record.ready is None:
        return record
    if record.died is not None and record.died < time:
        return record.model_copy(update={"alive": False})
    return record.model_copy(update={"alive": None, "died": None, "exit_code": None})
