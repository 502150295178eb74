"""Hold installed files against the RECORD of their packages."""

import csv
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name


def unlike_their_records(site_packages: Path, *, skipped: Collection[str] = ()) -> list[str]:
    """The files that are missing or have another size. A wheel's own RECORD may be wrong, though rarely."""
    sizes = defaultdict(set)  # Two packages may bring the same file.
    for package, path, size in _rows(site_packages):
        if package not in skipped and not path.endswith(".pyc"):
            sizes[path].add("" if ".dist-info/" in path else size)  # Tools that repair a wheel edit these.
    return [path for path, allowed in sizes.items() if not _has_size(path, allowed)]


def owners(site_packages: Path, files: Collection[str]) -> set[str]:
    """The names of the packages that brought these files."""
    wanted = set(files)
    return {package for package, path, _ in _rows(site_packages) if path in wanted}


def _has_size(path: str, allowed: set[str]) -> bool:
    try:
        return str(os.lstat(path).st_size) in allowed or "" in allowed
    except OSError:
        return False


def _rows(site_packages: Path) -> Iterator[tuple[str, str, str]]:
    for folder in site_packages.glob("*.dist-info"):
        package, record = canonicalize_name(folder.name.partition("-")[0]), folder / "RECORD"
        yield package, str(record), ""
        try:
            rows = list(csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines()))
        except (OSError, csv.Error):
            continue
        for name, _, size in (row for row in rows if len(row) == 3):
            yield package, os.path.normpath(f"{site_packages}/{name}"), size
