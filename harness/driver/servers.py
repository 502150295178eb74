"""A server that a step has started, and asking whether it answers."""

from __future__ import annotations

import math
import time

from .client import Batch, is_listening

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PAUSE_AFTER_REFUSAL = 0.02
_PAUSE_AFTER_ANSWER = 0.25  # Each answer may cost the server a line of log.
_LONGEST_PROBE = 60


class Server:
    def __init__(self, step: dict[str, Any], pid: int, wake: Callable[[], None]) -> None:
        self.step = step
        self.pid = pid
        self.was_ready = False
        self.ready_at = math.inf
        self.members: list[int] = []
        """Its processes when it became ready."""
        self.has_died = False
        self._wake = wake
        self._probe: Batch | None = None
        self._probe_sent = 0.0
        self._next_probe = 0.0

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    def answers(self) -> bool:
        """Say, without waiting, whether a probe has just succeeded. Call it again and again."""
        now = time.monotonic()
        if self._probe is None and now >= self._next_probe:
            if not is_listening(self.step["port"]):
                self._next_probe = now + _PAUSE_AFTER_REFUSAL
            elif self.step["ready"] is None:
                return True
            else:
                self._probe, self._probe_sent = Batch(self.step["port"], self.step["ready"], self._wake), now
        if self._probe is None or not (self._probe.done or now > self._probe_sent + _LONGEST_PROBE):
            return False
        status = self._probe.records()[0]["status"]
        self._probe.hang_up()
        self._probe = None
        if isinstance(status, int) and 200 <= status < 300:
            return True
        self._next_probe = now + _PAUSE_AFTER_ANSWER
        return False
