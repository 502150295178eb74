"""The site's folder. Each file of ours says so at its start, with a key for what it shows.

So nothing else is ever replaced or removed, an unchanged page is not written again, and both still hold
after a build was killed or two sites were copied over each other.
"""

import errno
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from harness.report.text import showable_bytes

MARK = "Written by repro report"
INCOMPLETE = "incomplete"
"""The key of a page that lacks some file of its result, and is therefore tried again by each build."""

_MARKED = re.compile(re.escape(MARK).encode() + rb"(?:, key (\w+))?")
_HEAD = 128
_PARTIAL = ".repro-partial"
_COPIED_LOG = re.compile(r"([0-9a-f]{16})-\d+(?:-\w+)*\.(?:txt|html)")


class ForeignFileError(FileExistsError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.EEXIST, "A file that repro report did not write is in the way", path)


def mark(key: str) -> str:
    return f"{MARK}, key {key}"


class SiteFolder:
    """Only one of each `writer` may be at work in a folder at a time."""

    def __init__(self, root: Path, writer: int = 0) -> None:
        self._root = str(root)
        # Fixed names, so that a killed build leaves nothing for long.
        self._partial = root / f"{_PARTIAL}{writer or ''}"
        self._wanted: set[str] = set()
        self._made: set[Path] = set()
        self.find_logs()

    def find_logs(self) -> None:
        """Learn of the logs that other writers have copied."""
        self._logs: dict[str, list[str]] = {}
        for match in filter(None, map(_COPIED_LOG.fullmatch, self._names("logs"))):
            self._logs.setdefault(match[1], []).append(f"logs/{match[0]}")

    def claim(self, name: str) -> str | None:
        """Keep a file in this build, and give its present key. Someone else's raises ForeignFileError."""
        self._wanted.add(name)
        path = f"{self._root}/{name}"
        try:
            found = _key_of(path)
        except FileNotFoundError:
            return None
        if found is None:
            raise ForeignFileError(path)
        return found

    def write(self, name: str, text: str) -> None:
        """Write a claimed file. The text begins with the mark."""
        self._place(name, lambda stream: stream.write(showable_bytes(text)))

    def write_lines(self, name: str, key: str, lines: Iterable[str]) -> None:
        """Write a claimed file that no browser shows."""
        marked = itertools.chain([f"{mark(key)}\n"], lines)
        self._place(name, lambda stream: stream.writelines(map(str.encode, marked)))

    def read_lines(self, name: str) -> Iterator[bytes]:
        with Path(self._root, name).open("rb") as stream:
            yield from itertools.islice(stream, 1, None)

    def remove(self, name: str) -> None:
        """Remove a file that this build has not claimed, if it is ours."""
        if _is_ours(f"{self._root}/{name}"):
            self.detach(Path(name).stem)
            Path(self._root, name).unlink(missing_ok=True)

    def attach(self, run_id: str, ending: str, pieces: Iterable[bytes]) -> str:
        """Write a file that belongs to the page whose id its name starts with, and give the name."""
        name = f"logs/{run_id}-{ending}"
        self._place(name, lambda stream: stream.writelines(pieces))
        self._logs.setdefault(run_id, []).append(name)
        return name

    def attached(self, run_id: str) -> Sequence[str]:
        return self._logs.get(run_id, ())

    def attached_size(self, run_id: str) -> int:
        return sum(Path(self._root, name).stat().st_size for name in self.attached(run_id))

    def detach(self, run_id: str) -> None:
        for name in self._logs.pop(run_id, ()):
            Path(self._root, name).unlink(missing_ok=True)

    def count(self, folder: str) -> int:
        return len(self._names(folder))

    def remove_unclaimed(self, *folders: str) -> None:
        for partial in Path(self._root).glob(f"{_PARTIAL}[0-9]*"):
            partial.unlink()
        for name in (f"{folder}/{name}" for folder in folders for name in self._names(folder)):
            if name not in self._wanted:
                self.remove(name)

    def _names(self, folder: str) -> list[str]:
        try:
            with os.scandir(f"{self._root}/{folder}") as items:
                return [item.name for item in items if item.is_file(follow_symlinks=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _place(self, name: str, fill: Callable[[BinaryIO], object]) -> None:
        path = Path(self._root, name)
        if (parent := path.parent) not in self._made:
            parent.mkdir(exist_ok=True)
            self._made.add(parent)
        try:
            with self._partial.open("wb") as stream:
                fill(stream)
            self._partial.replace(path)
        except BaseException:
            self._partial.unlink(missing_ok=True)
            raise


def _is_ours(path: str) -> bool:
    with suppress(OSError):
        return _key_of(path) is not None
    return False


def _key_of(path: str) -> str | None:
    """None for a file that is not ours."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return None
        raise
    try:
        match = _MARKED.search(os.read(descriptor, _HEAD))
    except IsADirectoryError:
        return None
    finally:
        os.close(descriptor)
    return (match[1] or b"").decode() if match else None
