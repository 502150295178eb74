"""Fetch the wheel that an engine's makers have built for a commit."""

import hashlib
import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from harness.environment.commits.build import CommitBuild
from harness.errors import SetupError
from harness.index import IndexSettings
from harness.progress import Progress


def fetch_prebuilt(
    build: CommitBuild, commit: str, folder: Path, settings: IndexSettings, progress: Progress
) -> bool:
    """Put the wheel into `folder`, and say whether there was one. Some commits have none."""
    if build.rule.wheels is None:
        return False
    from harness.index.pages import Pages  # Its libraries take 0.2 s to import.

    address = build.rule.wheels.replace("{commit}", commit).replace("{architecture}", build.architecture)
    pages = Pages(replace(settings, default=address, extra=(), find_links=(), no_index=False))
    try:
        with progress.task(f"Looking for a prebuilt wheel of {build.name} at {commit[:12]}"):
            offered = (
                [(address, None)]
                if address.endswith(".whl")
                else [(file.url, file.digests.get("sha256")) for file in pages.files(build.name)]
            )
            for url, sha256 in offered:
                name = posixpath.basename(unquote(urlsplit(url).path))
                if _fits(name, build.python):
                    _save(pages.download(url), sha256, folder / name)
                    return True
    except (SetupError, FileNotFoundError) as error:
        progress.note(f"There is none to be had. {error}")
    return False


def _fits(file_name: str, python: str) -> bool:
    version = tuple(map(int, python.split(".")[:2]))
    interpreter = f"cp{version[0]}{version[1]}"
    supported = {*tags.cpython_tags(version, [interpreter]), *tags.compatible_tags(version, interpreter)}
    try:
        return not supported.isdisjoint(parse_wheel_filename(file_name)[3])
    except InvalidWheelFilename:
        return False


def _save(chunks: Iterator[bytes], sha256: str | None, path: Path) -> None:
    digest = hashlib.sha256()
    try:
        with path.open("wb") as stream:
            for chunk in chunks:
                stream.write(chunk)
                digest.update(chunk)
        if sha256 not in (None, digest.hexdigest()) or not zipfile.is_zipfile(path):
            raise SetupError(f"The download of {path.name} is damaged.")
    except BaseException:
        path.unlink(missing_ok=True)
        raise
