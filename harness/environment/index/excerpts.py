"""Read a few text files of a release without fetching it whole: a wheel of vLLM has 400 MB."""

import io
import json
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.environment.index.releases import Index, Release
from harness.errors import SetupError
from harness.files import digest_value, write_whole

METADATA = "METADATA"
"""The name under which a wheel's metadata can be asked for."""
_TAIL = 1 << 19  # Most wheels have their list of files within it.
_HEADER = 2048  # Of one file within a wheel, at most.
_LARGEST_FILE = 3_000_000


@dataclass(frozen=True)
class Excerpts:
    index: Index
    folder: Path
    """Where the files that were read are kept."""

    def read(self, release: Release, names: Collection[str], *, in_sdist: bool = False) -> dict[str, str]:
        """Give the text of those of the files that the release has. Raises SetupError."""
        sdists = [file for file in release.files if file.filename.endswith(".tar.gz")]
        if (file := next(iter(sdists if in_sdist else release.wheels + sdists), None)) is None:
            raise SetupError(f"{release} has no {'sdist' if in_sdist else 'file that can be read'}.")
        kept = self.folder / f"{digest_value([file.filename, file.digests or file.url])}.json"
        known: dict[str, str | None] = {}
        with suppress(OSError, ValueError, TypeError):
            known = dict(json.loads(kept.read_bytes()))
        if wanted := set(names) - set(known):
            read = _from_sdist if file in sdists else _from_wheel
            try:
                known |= dict.fromkeys(wanted) | read(partial(self.index.download_part, file), wanted)
            except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError) as error:
                raise SetupError(f"{file.filename} cannot be read ({error}).") from None
            with suppress(OSError):
                write_whole(kept, json.dumps(known))
        return {name: text for name in names if (text := known[name]) is not None}


Fetch = Callable[[str], tuple[bytes, int]]


def _from_wheel(fetch: Fetch, names: Collection[str]) -> dict[str, str]:
    with zipfile.ZipFile(remote := _RemoteFile(fetch)) as wheel, ThreadPoolExecutor() as pool:
        members = {
            METADATA if item.filename.endswith(f".dist-info/{METADATA}") else item.filename: item
            for item in wheel.infolist()
            if item.file_size <= _LARGEST_FILE
        }
        wanted = [members[name] for name in names if name in members]
        list(pool.map(lambda item: remote.part(item.header_offset, item.compress_size + _HEADER), wanted))
        return {name: wheel.read(members[name]).decode(errors="replace") for name in names if name in members}


def _from_sdist(fetch: Fetch, names: Collection[str]) -> dict[str, str]:
    found = {}
    with tarfile.open(fileobj=io.BytesIO(fetch("0-")[0])) as sdist:
        for member in sdist:
            name = member.name.partition("/")[2]
            if name in names and member.size <= _LARGEST_FILE and (stream := sdist.extractfile(member)):
                found[name] = stream.read().decode(errors="replace")
    return found


class _RemoteFile(io.RawIOBase):
    """A file that is fetched in parts, as it is read."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        tail, self._size = fetch(f"-{_TAIL}")
        self._parts = [(self._size - len(tail), tail)]
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.part(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def part(self, start: int, length: int) -> bytes:
        if start >= (stop := min(start + length, self._size)):
            return b""
        held = (part for part in self._parts if part[0] <= start and stop <= part[0] + len(part[1]))
        if (part := next(held, None)) is None:
            part = start, self._fetch(f"{start}-{stop - 1}")[0]
            self._parts.append(part)
        return part[1][start - part[0] : stop - part[0]]
