"""Keep the results of the last nights, each in a folder of its own."""

import datetime
import shutil
from pathlib import Path

KEPT = 14


def add_night(tonight: Path, nights: Path) -> None:
    """Move `tonight` into `nights`, and drop the oldest."""
    for folder in (tonight, nights):
        folder.mkdir(parents=True, exist_ok=True)
    night = nights / f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}"
    shutil.move(tonight, night)
    (night / "night").touch()  # A cache may drop an empty folder, and a night with no results is news.
    for old in list_nights(nights)[:-KEPT]:
        shutil.rmtree(old)


def list_nights(nights: Path) -> list[Path]:
    """Oldest first."""
    return sorted(mark.parent for mark in nights.glob("*Z/night"))
