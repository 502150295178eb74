"""Carry what steps print into their log files.

Steps write to pipes, not to the files: `echo > /dev/stderr` would otherwise truncate the evidence.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from .redirected import Redirected

_F_SETPIPE_SZ = 1031
_PIPE_SIZE = 1 << 20
_LARGEST_TOTAL = 4_000_000_000  # A server that loops must not fill the disk.
_LAST_WORDS = (b"Traceback (most recent", b"Fatal Python error", b"terminate called", b"Shutting down")


class LogsLost(Exception):
    """The logs are no longer whole, so nothing from here on can be judged."""


class Logs:
    def __init__(self, folder: str, job_folder: str | None = None) -> None:
        """`job_folder` is as the steps know it."""
        self._folder = folder
        self._job_folder = job_folder or os.path.dirname(folder)
        self._files: dict[int, tuple[str, int]] = {}  # By the pipe that feeds each.
        self._followed: dict[str, tuple[Redirected, int]] = {}
        self._muted: set[str] = set()
        self._copies: dict[str, int] = {}
        self.unsent: list[tuple[str, bytes]] | None = None
        """On every host but the first: what the logs have gained since the first last asked."""
        self.sizes: dict[str, int] = {}
        self.last_words: dict[str, float] = {}
        """When each log last had what a dying process prints."""

    @property
    def pipes(self) -> list[int]:
        return list(self._files)

    def open(self, step_id: str) -> int:
        """Start a step's log, and give the descriptor to print to."""
        name = f"{step_id}.log"
        file = self._create(name)
        pipe, inlet = os.pipe()
        os.set_blocking(pipe, False)
        with suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, _PIPE_SIZE)
        self._files[pipe] = name, file
        return inlet

    def copy(self, name: str, data: bytes) -> None:
        """Add to the log of a step on another host."""
        if name not in self._copies:
            self._copies[name] = self._create(name)
        self._write(name, self._copies[name], data)

    def _create(self, name: str) -> int:
        self.sizes[name] = 0
        return os.open(os.path.join(self._folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def follow_files(self, step_id: str) -> Redirected:
        """Give an open log what its step prints into files, too."""
        name = f"{step_id}.log"
        redirected = Redirected(os.path.join(self._job_folder, f"followed-{step_id}"))
        file = os.open(os.path.join(self._folder, name), os.O_WRONLY | os.O_APPEND)
        self._followed[name] = redirected, file
        return redirected

    def mute(self, step_id: str) -> None:
        """Drop what a step prints from now on."""
        self.drain()
        self._muted.add(f"{step_id}.log")

    def drain(self) -> None:
        """Write out all that has been printed so far."""
        for pipe, (name, file) in list(self._files.items()):
            try:
                data = os.read(pipe, _PIPE_SIZE)
            except BlockingIOError:
                continue
            if not data:
                del self._files[pipe]
                os.close(pipe)
                os.close(file)
            elif name not in self._muted:
                self._write(name, file, data)
        for name, (redirected, file) in self._followed.items():
            for data in redirected.read():
                if name not in self._muted:
                    self._write(name, file, data)

    def _write(self, name: str, file: int, data: bytes) -> None:
        if self.unsent is not None:
            self.unsent.append((name, data))
        if any(words in data for words in _LAST_WORDS):
            self.last_words[name] = time.monotonic()
        try:
            while data:
                written = os.write(file, data)
                self.sizes[name] += written
                data = data[written:]
        except OSError as error:
            raise LogsLost(
                f"The log {name} cannot be written: {error.strerror}. Free some disk space."
            ) from error
        if sum(self.sizes.values()) > _LARGEST_TOTAL:
            raise LogsLost(
                f"The logs grew past {_LARGEST_TOTAL // 10**9} GB, at {name}. Make the steps print less."
            )
