"""The night's time, and the alarm that ends its work."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.errors import UsageError

_PART = re.compile(r"(\d+(?:\.\d+)?) *(h|min|m|s) *", re.ASCII)
_SECONDS = {"h": 3600, "min": 60, "m": 60, "s": 1}
_LONGEST = 7 * 24 * 3600


def parse_budget(text: str) -> float:
    """Give the seconds of `3h`, `1h30m` or `90s`."""
    words = text.strip().lower()
    parts = _PART.findall(words)
    if not parts or _PART.sub("", words) or len({_SECONDS[unit] for _, unit in parts}) < len(parts):
        raise UsageError(f"--budget: {text!r} is not a length of time. Write it as in 3h, 1h30m or 90s.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise UsageError(f"--budget: {text!r} is out of range. Give more than 0s, and at most 168h.")
    return seconds


class OutOfTime(KeyboardInterrupt):
    """To the work that it ends, it is Ctrl-C: processes are stopped, and finished attempts are kept."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._began = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return max(0, self.seconds - self.spent)


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Raise OutOfTime after `seconds`. It works in the main thread only, and does not nest."""

    def ring(*_: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))  # To the timer, 0 means never.
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
