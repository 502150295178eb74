"""Find and remove cut bytecode. On a nearly full disk Python writes part of a .pyc, and then trusts it."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness.files import owned_folder

RunPython = Callable[[Sequence[str]], str]
"""Runs the Python that owns the bytecode with these arguments, and gives what it printed."""

_CHECKED, _REPAIRED = ".checked", ".repaired"
# Only the Python that wrote a file can read it. A file with a wrong header does no harm: Python replaces it.
_READER = """
import marshal, sys
from _frozen_importlib_external import MAGIC_NUMBER
for number, path in enumerate(open(sys.argv[1], "rb").read().split(b"\\0")):
    try:
        data = open(path, "rb").read()
        if data[:4] == MAGIC_NUMBER and len(data) >= 16:
            marshal.loads(data[16:]).co_code
    except FileNotFoundError:
        pass
    except Exception:
        print("unreadable", number)
print("finished")
"""


class BytecodeCheck:
    """Make it before a cell runs, and call it afterwards. It says what was damaged, if anything was."""

    def __init__(self, folder: Path, run_python: RunPython, scratch: Path) -> None:
        self._folder = folder
        self._run_python = run_python
        self._scratch = scratch
        self._last_repair = self._time_of(_REPAIRED)

    def __call__(self) -> str | None:
        with owned_folder(self._scratch, "bytecode-") as work:
            (listing := work / "files").touch()
            began = listing.stat().st_mtime_ns  # By the file system's clock, which lags behind ours.
            fresh = list(_changed_since(str(self._folder), self._time_of(_CHECKED)))
            damaged = self._unreadable(fresh, listing) if fresh else []
        if damaged:
            self._set_time(_REPAIRED, max(began, self._time_of(_REPAIRED) + 1))
            for path in damaged:
                Path(path).unlink(missing_ok=True)
        self._set_time(_CHECKED, began)
        if damaged:
            return f"the bytecode {Path(damaged[0]).name} was cut short"
        # The cell may have met a file that another has removed since.
        return None if self._time_of(_REPAIRED) == self._last_repair else "some bytecode was cut short"

    def _unreadable(self, files: list[str], listing: Path) -> list[str]:
        listing.write_bytes(b"\0".join(map(os.fsencode, files)))
        lines = self._run_python(["-I", "-S", "-B", "-c", _READER, str(listing)]).splitlines()
        if "finished" not in lines:  # One of them has brought Python down.
            return files
        return [files[int(line.split()[1])] for line in lines if line.startswith("unreadable ")]

    def _time_of(self, mark: str) -> int:
        try:
            return (self._folder / mark).stat().st_mtime_ns
        except OSError:
            return 0

    def _set_time(self, mark: str, time: int) -> None:
        with suppress(OSError):
            (self._folder / mark).touch()
            os.utime(self._folder / mark, ns=(time, time))


def run_on_host(python: Path, arguments: Sequence[str]) -> str:
    variables = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return subprocess.run(
        [python, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=variables, check=False
    ).stdout.decode(errors="replace")


def _changed_since(folder: str, time: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as items:  # Running cells add and remove folders.
        for item in items:
            if item.is_dir(follow_symlinks=False):
                yield from _changed_since(item.path, time)
            elif item.name.endswith(".pyc"):
                with suppress(OSError):
                    if item.stat().st_ctime_ns >= time:
                        yield item.path
