"""The kernel's own count of memory kills. Exit code 137 proves nothing: engines kill themselves."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

_COUNT = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


def find_kill_counter(process: str = "self", root: Path = Path("/")) -> Path | None:
    """The file that counts kills in the narrowest group that holds the process."""
    candidates: list[Path] = []
    with suppress(OSError):
        for line in (root / "proc" / process / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # In a container, the mounted tree may begin further down than the path says.
            groups = [str(path).lstrip("/") for path in (PurePosixPath(group), *PurePosixPath(group).parents)]
            if "memory" in controllers.split(","):
                candidates += (root / "sys/fs/cgroup/memory" / name / "memory.oom_control" for name in groups)
            elif not controllers:
                candidates += (root / "sys/fs/cgroup" / name / "memory.events" for name in groups)
    return next((file for file in (*candidates, root / "proc/vmstat") if _read(file) is not None), None)


def count_kills(counter: Path | None) -> int:
    return (_read(counter) or 0) if counter else 0


def _read(file: Path) -> int | None:
    try:
        match = _COUNT.search(file.read_text())
    except OSError:
        return None
    return int(match[1]) if match else None
