"""Tell how much the cache's folder holds, without walking a million files for each question."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path

from harness.files import disk_usage, write_whole

_SLOW_WALK = 3.0
_TRUSTED_FOR = 1800.0


def bytes_in(root: Path) -> int:
    """After a slow walk, the disk's change in free space counts as the cache's own for a while.

    Other writers blur that, which at worst evicts too much or passes the budget. Free space is checked apart.
    """
    note, free = root / "usage.json", shutil.disk_usage(root).free
    with suppress(OSError, ValueError, TypeError):
        when, size, free_then = json.loads(note.read_bytes())
        if 0 <= time.time() - when < _TRUSTED_FOR:
            return max(0, int(size + free_then - free))
    started = time.monotonic()
    size = disk_usage(root)
    with suppress(OSError):
        if time.monotonic() - started > _SLOW_WALK:
            write_whole(note, json.dumps([time.time(), size, shutil.disk_usage(root).free]))
    return size
