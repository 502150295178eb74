"""A server that a step has started, and asking whether it answers."""

from __future__ import annotations

import math
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .host import Host

_PAUSE_AFTER_REFUSAL = 0.02
_PAUSE_AFTER_ANSWER = 0.25  # Each answer may cost the server a line of log.
_LONGEST_PROBE = 60


class Server:
    def __init__(self, step: dict[str, Any], host: Host, pid: int) -> None:
        self.step = step
        self.host = host
        self.pid = pid
        self.was_ready = False
        self.ready_at = math.inf
        self.members: list[int] = []
        """Its processes when it became ready."""
        self.has_died = False
        self._probe: int | None = None
        self._probe_sent = 0.0
        self._next_probe = 0.0

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    def answers(self) -> bool:
        """Say, without waiting, whether a probe has just succeeded. Call it again and again."""
        if not self.step["listens"]:
            return True
        now = time.monotonic()
        if self._probe is None and now >= self._next_probe:
            if not self.host.is_listening(self.step["port"]):
                self._next_probe = now + _PAUSE_AFTER_REFUSAL
            elif self.step["ready"] is None:
                return True
            else:
                self._probe, self._probe_sent = self.host.probe(self.step["id"]), now
        if self._probe is None:
            return False
        if not self.host.progress(self._probe)["done"] and now <= self._probe_sent + _LONGEST_PROBE:
            return False
        status = self.host.records(self._probe)[0]["status"]
        self.host.hang_up(self._probe)
        self._probe = None
        if isinstance(status, int) and 200 <= status < 300:
            return True
        self._next_probe = now + _PAUSE_AFTER_ANSWER
        return False
