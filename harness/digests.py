"""Short digests, by which locks, environments and results are keyed."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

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
