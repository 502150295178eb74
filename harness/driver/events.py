"""Write down what happens, one line of JSON at a time, for the host to follow."""

from __future__ import annotations

import json
import time

from .logs import Logs


class Events:
    def __init__(self, path: str, logs: Logs) -> None:
        self._stream = open(path, "a", encoding="ascii")  # noqa: SIM115 - open for as long as the driver runs.
        self._logs = logs

    def step(self, step_id: str, **facts: object) -> None:
        """Add to what is known about a step."""
        self._write({"step": step_id, **facts})

    def fault(self, message: str) -> None:
        """Say that something failed that is not the engine's."""
        self._write({"fault": message, "time": time.monotonic(), "logs": self._logs.sizes})

    def pulse(self) -> None:
        """Say that the cell's processes are computing."""
        self._write({"pulse": True})

    def end(self) -> None:
        """Mark where the evidence ends, before teardown prints anything."""
        self._write({"end": True, "time": time.monotonic(), "logs": self._logs.sizes})

    def _write(self, event: dict[str, object]) -> None:
        self._stream.write(json.dumps(event) + "\n")
        self._stream.flush()
