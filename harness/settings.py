"""Settings that come from the user's variables."""

import math
import os
from contextlib import suppress

from harness.errors import UsageError


def gigabytes_from(variable: str, default: float) -> float:
    """Give a size in bytes. `default` is in bytes too."""
    if not (text := os.environ.get(variable)):
        return default
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise UsageError(f"{variable} is {text!r}. Set it to a number of gigabytes, such as {default / 1e9:g}.")
