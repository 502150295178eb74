"""Where the shipped data and the user's cache are, and other settings from the user's variables."""

import math
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from harness.errors import UsageError

# Where the shipped data and the user's cache are.

PACKAGE = Path(__file__).resolve().parent
# A wheel carries the data within the package; a checkout has it at its root.
_SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent


def shipped_scenarios() -> Path:
    return _SHIPPED / "scenarios"


def shipped_images() -> Path:
    return _SHIPPED / "images"


def manual() -> Path:
    return _SHIPPED / "docs"


def images() -> Path:
    """The folder of recipes and locks."""
    return Path(os.environ.get("REPRO_IMAGES") or shipped_images()).expanduser().resolve()


def cache() -> Path:
    chosen = os.environ.get("REPRO_CACHE") or platformdirs.user_cache_dir("repro-matrix")
    return Path(chosen).expanduser().resolve()


# Settings that come from the user's variables.


def gigabytes_from(variable: str, default: float) -> float:
    """Give a size in bytes. `default` is in bytes too."""
    if not (text := os.environ.get(variable)):
        return default
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise UsageError(f"{variable} is {text!r}. Set it to a number of gigabytes, such as {default / 1e9:g}.")
