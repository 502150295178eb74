"""Files and folders that stay consistent when a process is killed, and their digests."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Short digests, by which locks, environments and results are keyed.

_LENGTH = 12


def digest_value(value: object) -> str:
    """Digest anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_LENGTH]


def digest_files(root: Path, files: Iterable[Path]) -> str:
    """Digest the contents of files, and their names within `root`."""
    return digest_value({str(file.relative_to(root)): sha256_of(file) for file in files})


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


# Users' text files, and files and folders that stay consistent when a process is killed at any moment. Locks
# are the kernel's `flock`, which ends with its holder and so never goes stale.

_OWNED_MARK = ".repro-owned"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1252", "gb18030", "cp932")
# chardet is not shown these. Long runs of ASCII drown a few words of Chinese, and colour codes look binary.
_UNINFORMATIVE = re.compile(rb"(?<=[\x01-\x7f])[\x01-\x7f]{16,}\0*|[\x07\x08\x1b]")


def decode_unicode(data: bytes, errors: str = "strict") -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32. Every run reads one, and chardet takes 30 MB."""
    return data.decode(json.detect_encoding(data), errors)


def decode_text(data: bytes) -> str:
    """The text of a file that may also be in a code page. Raises UnicodeError if it is no text."""
    import chardet  # Slow to import.

    sample = _UNINFORMATIVE.sub(b" ", data)
    found = chardet.detect(sample, include_encodings=_UNICODE + _CODE_PAGES, no_match_encoding="utf-8")
    if found["encoding"] is None:
        raise UnicodeError("it is binary")
    return data.decode(found["encoding"], "replace")  # A log may cut a character in two.


@contextmanager
def hold(path: Path, *, shared: bool = False, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Lock the file `path`, waiting for other holders."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with _opened(path) as descriptor:
        if not _try_lock(descriptor, mode):
            if on_wait:
                on_wait()
            fcntl.flock(descriptor, mode)
        yield


@contextmanager
def hold_if_free(path: Path) -> Iterator[bool]:
    """Lock `path` alone if nobody holds it, and say whether that worked."""
    with _opened(path) as descriptor:
        yield _try_lock(descriptor, fcntl.LOCK_EX)


@contextmanager
def owned_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Make a temporary folder, after removing those that killed processes left in `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    for mark in parent.glob(f"{prefix}*/{_OWNED_MARK}"):
        with suppress(OSError):
            _remove_if_abandoned(mark.parent)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    with hold(folder):
        try:
            (folder / _OWNED_MARK).touch()  # Only now may others judge the folder by its lock.
            yield folder
        finally:
            _remove_owned(folder)


def write_whole(path: Path, text: str) -> None:
    """Write a file so that a reader sees the old text or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """Remove a folder, even one in which a step took away write permission, or nested a thousand others."""
    try:
        _remove_tree(folder)
    except RecursionError:  # Before Python 3.13. Neither program follows a link within the folder.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, "--", folder], capture_output=True, check=False)


def _remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        with suppress(OSError):
            folder.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    with suppress(OSError):
                        inner.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def disk_usage(folder: Path) -> int:
    """The bytes that a folder takes on its disk, counting a file with several hard links once."""
    blocks: dict[int, int] = {}
    pending = [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as items:  # Running cells add and remove files.
            for item in items:
                if item.inode() not in blocks:
                    blocks[item.inode()] = item.stat(follow_symlinks=False).st_blocks
                if item.is_dir(follow_symlinks=False):
                    pending.append(item.path)
    return sum(blocks.values()) * 512


def _remove_owned(folder: Path) -> None:
    """The mark goes last, so that a kill midway leaves a folder that is still swept."""
    with suppress(OSError):
        for child in folder.iterdir():
            if child.is_dir():
                remove_tree(child)
            elif child.name != _OWNED_MARK:
                child.unlink()
    remove_tree(folder)


def _remove_if_abandoned(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.getuid() and _try_lock(descriptor, fcntl.LOCK_EX):
            _remove_owned(folder)
    finally:
        os.close(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    try:
        # Tried without O_CREAT first: /tmp refuses that flag on another user's file.
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT)
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
