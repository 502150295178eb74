"""Follow the files that a step's output is redirected to, so that its log has their lines too.

A shell announces a file before it opens it: harness/scenario/redirects.py respells commands to that end.
What other programs redirect is found by looking at the descriptors of the step's processes.
"""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from .privileges import open_as_step
from .trees import descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

VARIABLE = "REPRO_FOLLOW"
ANNOUNCE = f'/bin/sh -c "${{{VARIABLE}:-printf %s \\"\\$1\\"}}"'
"""A command that takes `new` or `old` and a file, and prints the file once it is followed."""
_ANNOUNCING = """\
case $1 in /*) file=$1;; *) file=$PWD/$1;; esac; link={folder}/$$.$0; PATH=$PATH:/usr/bin:/bin
if true 2>/dev/null >>"$file" && ln -s "$file" "$link"; then while [ -L "$link" ]; do sleep 0.01; done; fi
printf %s "$1"\
"""
_BETWEEN_SEARCHES = 0.1
_LARGEST_READ = 1 << 22
_LOG_SUFFIXES = (".log", ".out")
_OWN_LOGS = "/ray/session_"  # Ray forwards them itself.


def write_observed_scripts(steps: list[dict[str, Any]]) -> None:
    """Put the respelled shell scripts in place of the scratch folder's own."""
    for step in steps:
        for path, text in step.get("observed_scripts", {}).items():
            if os.path.isfile(path) and os.path.realpath(path) == os.path.abspath(path):
                with open(path, "w", encoding="utf-8", newline="") as stream:
                    stream.write(text)


class _File:
    def __init__(self, descriptor: int, position: int) -> None:
        self.descriptor = descriptor
        self.position = position

    def read(self) -> Iterator[bytes]:
        size = os.fstat(self.descriptor).st_size
        if size < self.position:  # It was emptied.
            self.position = 0
        while data := os.pread(self.descriptor, min(_LARGEST_READ, size - self.position), self.position):
            self.position += len(data)
            yield data


class Redirected:
    """The files of one step."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, exist_ok=True)
        self.leader: int | None = None
        self._files: dict[tuple[int, int], _File] = {}
        self._next_search = 0.0
        self._earlier_sizes: dict[tuple[int, int], int] = {}
        for entry in os.scandir():
            with suppress(OSError):
                self._earlier_sizes[_identity(entry.stat())] = entry.stat().st_size

    @property
    def variables(self) -> dict[str, str]:
        quoted = "'" + self._folder.replace("'", "'\\''") + "'"
        return {VARIABLE: _ANNOUNCING.format(folder=quoted)}

    def read(self) -> Iterator[bytes]:
        """What the files have gained."""
        announced = os.listdir(self._folder)  # First: a file is read to its end before it is emptied.
        if self.leader and time.monotonic() >= self._next_search:
            self._search(self.leader)
            self._next_search = time.monotonic() + _BETWEEN_SEARCHES
        for file in self._files.values():
            yield from file.read()
        for name in announced:
            link = os.path.join(self._folder, name)
            with suppress(OSError):
                self._take_announced(link)
            os.unlink(link)

    def _take_announced(self, link: str) -> None:
        descriptor = open_as_step(link, os.O_PATH)
        try:
            status, path = os.fstat(descriptor), f"/proc/self/fd/{descriptor}"
            if stat.S_ISREG(status.st_mode):
                file = self._files.get(_identity(status)) or self._follow(path, status.st_size)
                if link.endswith(".new"):
                    os.truncate(path, 0)
                    file.position = 0
        finally:
            os.close(descriptor)

    def _search(self, leader: int) -> None:
        members = descendants(leader, with_session=True)
        if not members:
            self.leader = None
        for pid in members:
            for number in (1, 2):
                with suppress(OSError):  # It may end at any moment.
                    self._take_found(pid, number)

    def _take_found(self, pid: int, number: int) -> None:
        link = f"/proc/{pid}/fd/{number}"
        status = os.stat(link)
        if not stat.S_ISREG(status.st_mode) or not status.st_nlink or _identity(status) in self._files:
            return
        path = os.readlink(link)
        if _OWN_LOGS in path or (number == 1 and not path.endswith(_LOG_SUFFIXES)):  # That may be data.
            return
        with open(f"/proc/{pid}/fdinfo/{number}") as stream:
            appends = int(stream.read().split()[3], 8) & os.O_APPEND
        # What was there before the step is no evidence.
        is_new = os.path.dirname(path) == os.getcwd()
        earlier = self._earlier_sizes.get(_identity(status), 0 if is_new else status.st_size)
        self._follow(link, earlier if appends else 0)

    def _follow(self, path: str, position: int) -> _File:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise FileNotFoundError(path)
        return self._files.setdefault(_identity(status), _File(descriptor, position))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
