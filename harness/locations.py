"""Where the shipped data and the user's cache are."""

import os
from pathlib import Path

import platformdirs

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
