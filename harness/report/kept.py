"""Read the files that a result keeps. It may come from anywhere, and what is read here gets published."""

import errno
import os
import stat
from pathlib import Path
from typing import BinaryIO

_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def open_kept(folder: Path, *names: str) -> BinaryIO:
    """Open a plain file within a result's folder, through no link, or raise OSError."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for name in names:
            if name == ".." or "/" in name or "\0" in name:
                raise OSError(errno.EINVAL, "Not a file's name")
            descriptor, parent = os.open(name, _NO_LINK, dir_fd=descriptor), descriptor
            os.close(parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a plain file")
    except OSError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def read_kept(folder: Path, *names: str) -> bytes:
    with open_kept(folder, *names) as stream:
        return stream.read()
