"""Evidence: what one attempt was seen to do. The judge needs nothing else besides the scenario."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from harness.patience import tick
from harness.redaction import Redactor
from harness.scenario.plan import Plan
from harness.tracebacks.lines import COLOUR_CODE

# A step's log. It stays on disk and is read in pieces, because a looping server can print gigabytes.

_PIECE = 1 << 20


def plain_text(text: str) -> str:
    """Text as a person reads it: no colour codes, and no carriage return before a newline."""
    return COLOUR_CODE.sub("", text).replace("\r\n", "\n")


def by_lines(text: str) -> str:
    """Plain text as patterns see it: a progress bar's carriage return ends a line too. Offsets are kept."""
    return text.replace("\r", "\n")


@dataclass(frozen=True)
class Log:
    path: Path
    size: int
    """How much of the file is evidence."""

    @classmethod
    def whole(cls, path: Path) -> Self:
        return cls(path, path.stat().st_size)

    def cut(self, size: int) -> Self:
        return replace(self, size=min(size, self.size))

    def pieces(self, start: int = 0) -> Iterator[bytes]:
        """The bytes, in pieces that end with a line, unless the line is longer than a piece."""
        with self.path.open("rb") as stream:
            stream.seek(start)
            while piece := stream.read(max(0, min(_PIECE, self.size - stream.tell()))):
                if not piece.endswith(b"\n"):
                    piece += stream.readline(min(_PIECE, self.size - stream.tell()))
                tick()
                yield piece

    def texts(self, start: int = 0) -> Iterator[str]:
        return map(plain_text, codecs.iterdecode(self.pieces(start), "utf-8", errors="replace"))

    def text(self) -> str:
        return "".join(self.texts())


# The shape of evidence. Times are seconds since the attempt began.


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
    host: int = 0

    def __str__(self) -> str:
        where = f" on host {self.host}" * bool(self.host)
        return f"Process {self.pid}{where}: {self.command}\n{self.text or 'It did not answer.'}"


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
    written_body: str | None = None
    """What a request sent from a `body` file that an earlier step wrote."""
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


# Evidence on disk: evidence.json, and one log file for each step that has one.

FILE_NAME = "evidence.json"
_OWN_WORDS = ("plan.steps.id", "plan.steps.kind", "plan.left_out", "plan.packages")


def save_evidence(evidence: Evidence, folder: Path, redactor: Redactor) -> None:
    folder.mkdir(parents=True)
    masked = redactor.value(evidence.model_dump(), keep=_OWN_WORDS)
    with (folder / FILE_NAME).open("w", encoding="ascii") as file:
        json.dump(masked, file, indent=1)  # Piece by piece: answers may be 100 MB.
        file.write("\n")
    for step, log in evidence.logs.items():
        with (folder / f"{step}.log").open("wb") as stream:
            stream.writelines(map(redactor.raw, log.pieces()))


def load_evidence(folder: Path) -> Evidence:
    logs = {file.stem: Log.whole(file) for file in sorted(folder.glob("*.log"))}
    return Evidence.model_validate({**json.loads((folder / FILE_NAME).read_bytes()), "logs": logs})
