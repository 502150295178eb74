"""The emulated devices: how many there are, which a process sees, and which it has selected."""

from __future__ import annotations

import os
from itertools import takewhile
from typing import Any

# Engines fill what the weights leave free with cache, and here that is the host's memory.
MEMORY_BYTES = 2 << 30


def installed_count() -> int:
    return int(os.environ.get("REPRO_EMULATOR_DEVICES", "1"))


class VisibleDevices:
    """The devices that `variable` exposes. It is read on each call, as engines set it after start-up."""

    def __init__(self, variable: str) -> None:
        self._variable = variable
        self._current = 0

    def count(self) -> int:
        listed = os.environ.get(self._variable)
        if listed is None:
            return installed_count()
        known = {str(index) for index in range(installed_count())}
        # As with the real drivers, the list ends at the first entry that names no device.
        return len(list(takewhile(known.__contains__, (entry.strip() for entry in listed.split(",")))))

    def available(self) -> bool:
        return self.count() > 0

    def current(self) -> int:
        return self._current

    def select(self, device: Any) -> None:
        """Select a device by index, by a name such as "cuda:1", or by torch.device."""
        _, colon, index = str(device).rpartition(":")
        if not colon and not isinstance(device, int):
            return
        if int(index) >= self.count():
            raise RuntimeError(f"invalid device ordinal {index}: {self.count()} visible")
        if int(index) >= 0:
            self._current = int(index)
