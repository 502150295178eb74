"""Time, from one replaceable place. A clock can also be cancelled, which is how Ctrl-C reaches threads."""

import threading
import time


class Clock:
    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        """Raise KeyboardInterrupt once cancelled."""
        if self._cancelled.is_set():
            raise KeyboardInterrupt
