"""Keep an environment's shared bytecode sound.

On a nearly full disk Python writes part of a .pyc, and then trusts it. A confined cell may write none at all.
"""

import itertools
import math
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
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
# It takes one source at a time from a pipe, so it ends when we do. Compiling runs nothing of the source.
_COMPILER = """
import os, py_compile, sys
for line in sys.stdin.buffer:
    try:
        py_compile.compile(os.fsdecode(line[:-1]), doraise=True)
    except Exception:
        pass
"""
_COMPILED = re.compile(r"(.+)\.cpython-\d+\.pyc")
_SOURCES_FOR_A_PROCESS = 100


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
    return subprocess.run(
        [python, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=_variables(), check=False
    ).stdout.decode(errors="replace")


def compile_seen(names: Iterable[str], folder: Path, python: Path, installed: Sequence[Path]) -> None:
    """Compile what a confined cell compiled for itself, from the sources within `installed`.

    `names` are those of its files below `folder`. Nothing else of the cell's is used.
    """
    roots = tuple(f"{path}/" for root in installed for path in (root, root.resolve()))
    sources = []
    for found in filter(None, map(_COMPILED.fullmatch, names)):
        with suppress(OSError):
            source, shared = os.path.normpath(f"/{found[1]}.py"), folder / found[0]
            if source.startswith(roots) and _is_newer(Path(source), shared):
                sources.append(os.fsencode(source) + b"\n")
    count = min(len(os.sched_getaffinity(0)), math.ceil(len(sources) / _SOURCES_FOR_A_PROCESS))
    command = [str(python), "-I", "-S", "-B", "-X", f"pycache_prefix={folder}", "-c", _COMPILER]
    with ExitStack() as stack:
        pipes = []
        for _ in range(count):
            process = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=_variables()
            )
            assert process.stdin
            stack.enter_context(process)
            pipes.append(process.stdin)
        for line, pipe in zip(sources, itertools.cycle(pipes)):
            pipe.write(line)


def _is_newer(source: Path, compiled: Path) -> bool:
    changed = source.stat().st_mtime_ns
    return not compiled.exists() or compiled.stat().st_mtime_ns < changed


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def _changed_since(folder: str, time: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as items:  # Running cells add and remove folders.
        for item in items:
            if item.is_dir(follow_symlinks=False):
                yield from _changed_since(item.path, time)
            elif item.name.endswith(".pyc"):
                with suppress(OSError):
                    if item.stat().st_ctime_ns >= time:
                        yield item.path
