"""Ask the index which releases exist, when they came out, and where their sdists are."""

import bisect
import datetime
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import InvalidVersion, Version

from harness.environment.index.settings import IndexSettings
from harness.errors import SetupError, UsageError

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

    from harness.environment.index.pages import Pages


@dataclass(frozen=True)
class Release:
    name: str
    version: Version
    files: tuple["DistributionPackage", ...]

    @property
    def day(self) -> datetime.date | None:
        """The day (UTC) of the first upload. Files added later do not move it."""
        times = [file.upload_time for file in self.files if file.upload_time]
        return min(times).astimezone(datetime.UTC).date() if times else None

    @property
    def yanked(self) -> bool:
        return all(file.is_yanked for file in self.files)

    @property
    def wheels(self) -> list["DistributionPackage"]:
        """Those for Linux first."""
        found = (file for file in self.files if file.package_type == "wheel")
        return sorted(found, key=lambda file: "linux" not in file.filename)

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


class Index:
    """Each package's page is fetched once, and only when it is needed: a warm run needs no network."""

    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self._releases: dict[str, list[Release]] = {}

    @cached_property
    def _pages(self) -> "Pages":
        from harness.environment.index.pages import Pages

        return Pages(self.settings)

    def releases(self, name: str) -> list[Release]:
        """Every release, oldest first. Raises UsageError if there is none."""
        if name not in self._releases:
            files = defaultdict(list)
            for file in self._pages.files(name):
                try:
                    files[Version(file.version or "")].append(file)
                except InvalidVersion:
                    continue
            self._releases[name] = [
                Release(name, version, tuple(files[version])) for version in sorted(files)
            ]
        if not self._releases[name]:
            raise UsageError(
                f"The package index has no package {name!r}. Check its spelling, and your index settings."
            )
        return self._releases[name]

    def ping(self) -> None:
        """Raise SetupError unless the index can be asked."""
        self._pages.files("pip")

    def release(self, name: str, version: Version) -> Release:
        """Find a release, or raise UsageError with the nearest ones."""
        releases = self.releases(name)
        for release in releases:
            if version in (release.version, Version(release.version.public)):
                return release
        position = bisect.bisect([release.version for release in releases], version)
        nearest = " and ".join(
            str(release.version) for release in releases[max(position - 1, 0) : position + 1]
        )
        raise UsageError(f"{name} has no release {version}. Nearest on the index: {nearest}.")

    def latest(self, name: str) -> Release:
        """The newest release that is not yanked; a pre-release only if there is nothing else, as with pip."""
        offered = [release for release in self.releases(name) if not release.yanked]
        if not offered:
            raise UsageError(f"Every release of {name} is yanked. Name one by its version.")
        return max(offered, key=lambda release: (not release.version.is_prerelease, release.version))

    def download_sdist(self, release: Release, folder: Path) -> tuple[Path, str]:
        """Fetch the release's sdist into `folder`, and give its path and SHA-256."""
        sdist = next((file for file in release.files if file.package_type == "sdist"), None)
        if sdist is None:
            raise SetupError(f"{release} has no sdist on the index. Choose another release.")
        return self.download(sdist, folder)

    def download_part(self, file: "DistributionPackage", span: str) -> tuple[bytes, int]:
        """As `Pages.download_part`. No hash covers a part, so nothing of it may be installed."""
        return self._pages.download_part(file.url, span)

    def download(self, file: "DistributionPackage", folder: Path) -> tuple[Path, str]:
        path, digest = folder / Path(file.filename).name, hashlib.sha256()
        with path.open("wb") as stream:
            for chunk in self._pages.download(file.url):
                stream.write(chunk)
                digest.update(chunk)
        if file.digests.get("sha256", digest.hexdigest()) != digest.hexdigest():
            raise SetupError(f"The download of {file.filename} does not match the index's hash. Run again.")
        return path, digest.hexdigest()
