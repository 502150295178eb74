"""Write down what happens, one line of JSON at a time, for the host to follow."""

from __future__ import annotations

import json
import time

from .logs import Logs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Moment = dict[str, Any]


class Events:
    def __init__(self, path: str, logs: Logs) -> None:
        self._stream = open(path, "a", encoding="ascii")  # noqa: SIM115 - open for as long as the driver runs.
        self._logs = logs

    def step(self, step_id: str, **facts: object) -> None:
        """Add to what is known about a step."""
        self._write({"step": step_id, **facts})

    def now(self) -> Moment:
        """The time, and how far each log has come."""
        return {"time": time.monotonic(), "logs": dict(self._logs.sizes)}

    def fault(self, message: str, since: Moment | None = None, *, certain: bool = True) -> None:
        """Say that something failed that is not the engine's."""
        self._write({"fault": message, "certain": certain, **(since or self.now())})

    def journal(self, entry: dict[str, Any]) -> None:
        """Pass on what the emulator has noted on another host."""
        self._write({"journal": entry})

    def pulse(self) -> None:
        """Say that the cell's processes are computing."""
        self._write({"pulse": True})

    def end(self) -> None:
        """Mark where the evidence ends, before teardown prints anything."""
        self._write({"end": True, **self.now()})

    def _write(self, event: dict[str, object]) -> None:
        self._stream.write(json.dumps(event) + "\n")
        self._stream.flush()
