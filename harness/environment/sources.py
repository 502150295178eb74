"""Releases' unpacked sdists, for building from and for the examples that come with an engine."""

import importlib
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from harness.environment.cache.store import Cache
from harness.environment.commits.project import Project
from harness.environment.index.releases import Index, Release
from harness.errors import SetupError
from harness.progress import Progress

if not hasattr(tarfile, "data_filter"):  # Before Python 3.11.4, as on Debian 12.
    tarfile = importlib.import_module("backports.tarfile")


@dataclass(frozen=True)
class Source:
    tree: Path
    hash: str
    size: int


@dataclass(frozen=True)
class Sources:
    cache: Cache
    index: Index
    progress: Progress

    @contextmanager
    def open(self, name: str, version: Version, hashes: Sequence[str] = ()) -> Iterator[Source]:
        """Give a release's source. With `hashes` from a lock, its sdist must have one of them."""

        def fetch(folder: Path) -> None:
            with self.progress.task(f"Downloading the sdist of {name} {version}"):
                archive, sha256 = self.index.download_sdist(self.index.release(name, version), folder)
                _unpack(archive, folder / "tree")
                (folder / "origin").write_text(f"sha256:{sha256} {archive.stat().st_size}")
                archive.unlink()

        with self.cache.entry("sources", f"{name}-{version}", fetch) as folder:
            digest, size = (folder / "origin").read_text().split()
            if hashes and digest not in hashes:
                raise SetupError(
                    f"The sdist of {name} {version} is not the one that was locked. "
                    f"Check your index settings, then remove {folder} and run `repro lock --refresh`."
                )
            yield Source(folder / "tree", digest, int(size))

    @contextmanager
    def open_wheel(self, release: Release) -> Iterator[Path]:
        """Give the files of a release's wheel, without its compiled libraries."""

        def fetch(folder: Path) -> None:
            with self.progress.task(f"Downloading the wheel of {release}"):
                wheel, _ = self.index.download(release.wheels[0], folder)
                with zipfile.ZipFile(wheel) as archive:
                    names = [name for name in archive.namelist() if ".so" not in Path(name).suffixes]
                    archive.extractall(folder / "tree", names)
                wheel.unlink()

        with self.cache.entry("sources", f"{release.name}-{release.version}-wheel", fetch) as folder:
            yield folder / "tree"

    @contextmanager
    def open_commit(self, project: Project) -> Iterator[Path]:
        """Give the project's folder as it is in that commit."""

        def check_out(folder: Path) -> None:
            project.clone.check_out(project.commit, folder / "tree")
            shutil.rmtree(folder / "tree" / ".git")

        with self.cache.entry("sources", f"commit-{project.commit}", check_out) as folder:
            yield folder / "tree" / project.subdirectory


def _unpack(archive: Path, tree: Path) -> None:
    unpacked = tree.with_name("unpacked")
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, unpacked, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")  # Refuses paths and links that lead outside.
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise SetupError(f"{archive.name} cannot be unpacked ({error}). Choose another release.") from error
    children = list(unpacked.iterdir())
    (children[0] if len(children) == 1 and children[0].is_dir() else unpacked).rename(tree)
