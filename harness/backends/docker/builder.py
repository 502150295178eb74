"""Build a lock's image as a chain: base, foundation, the packages shared on one torch, and the rest.

Each link is named by its content and is an entry of the cache, so it is built once and evicted like a venv.
"""

import functools
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import DockerException

from harness.backends.docker.contents import Contents
from harness.backends.docker.context import check_glibc, layer_files, stream_context
from harness.backends.docker.engine import Engine, explained
from harness.backends.docker.owned import REPOSITORY, keeping
from harness.cache import Cache
from harness.digests import digest_value
from harness.environment import Lock
from harness.environment.images import ImageCatalog, foundation_template, is_shared
from harness.environment.recipes import Device
from harness.environment.venvs import Venv, Venvs, contents_key
from harness.errors import SetupError
from harness.progress import Progress, format_bytes

_COPIES_WHILE_BUILDING = 3  # The engine holds the context, the build's container and the new layer at once.


@dataclass(frozen=True)
class Base:
    name: str
    image: dict[str, Any]
    contents: Contents


@dataclass(frozen=True)
class Link:
    key: str
    label: str
    dockerfile: str
    files: Callable[[], Mapping[str, Path]] = dict

    @property
    def name(self) -> str:
        return f"{REPOSITORY}:{self.key}"


@dataclass(frozen=True)
class Builder:
    engine: Engine
    catalog: ImageCatalog
    cache: Cache
    venvs: Venvs
    progress: Progress

    @contextmanager
    def open(self, lock: Lock, device: Device, base: Base) -> Iterator[tuple[str, Path]]:
        """Give the image's name, and its folder in the cache."""
        found = Lock(base.name, base.contents.python_version, base.contents.architecture, None, ())
        if difference := found.difference_from(lock.python, architecture=lock.architecture):
            raise SetupError(f"The base image {base.name} {difference}. Pass another --base-image.")
        with ExitStack() as held:
            with ExitStack() as building:

                @functools.cache
                def venv() -> Venv:
                    installed = building.enter_context(self.venvs.open(lock))
                    check_glibc(installed, base.contents.glibc, base.name)
                    return installed

                chain = self._chain(lock, device, base, venv)
                folders = [held.enter_context(self._open_link(link)) for link in chain]
            for link in reversed(
                chain
            ):  # A parent frees nothing until its children are gone, so it goes last.
                held.enter_context(self._open_link(link))
            yield chain[-1].name, folders[-1]

    def _chain(self, lock: Lock, device: Device, base: Base, venv: Callable[[], Venv]) -> list[Link]:
        dockerfile = self.catalog.dockerfile(foundation_template(device), base=base.image["Id"])
        chain = [Link(digest_value(dockerfile), f"Python {lock.python} on {base.name}", dockerfile)]
        if shared := [package for package in lock.installed if is_shared(package.name)]:
            dockerfile = self.catalog.dockerfile("layer", parent=chain[-1].name)
            # With hashes: a vendor's index can hold another build under the same version.
            held = [(package.requirement, package.build_env) for package in shared]
            trimmed = [patterns for name, patterns in lock.withheld.files.items() if is_shared(name)]
            key = digest_value([dockerfile, held, *trimmed])
            label = f"torch {lock.versions.get('torch', '')} and its libraries"
            chain.append(Link(key, label, dockerfile, lambda: layer_files(venv(), shared=True)))
        dockerfile = self.catalog.dockerfile("layer", parent=chain[-1].name)
        key = digest_value([dockerfile, *contents_key(lock)])
        return [
            *chain,
            Link(key, lock.target or "no packages", dockerfile, lambda: layer_files(venv(), shared=False)),
        ]

    @contextmanager
    def _open_link(self, link: Link) -> Iterator[Path]:
        with (
            keeping(link.key),
            self.cache.entry(
                "images",
                link.key,
                lambda _: self._build(link),
                label=link.label,
                is_intact=lambda _: self.engine.find_image(link.name) is not None,
            ) as folder,
        ):
            yield folder

    def _build(self, link: Link) -> None:
        if self.engine.find_image(link.name):  # Another cache on this host has built it.
            return
        files = link.files()
        size = sum(file.stat().st_size for file in files.values())
        if size:
            self._make_room(size)
        with (
            self.progress.task(f"Building the image of {link.label} ({format_bytes(size)})"),
            explained(
                f"build the image of {link.label}", "Check that the base image's Python has the venv module."
            ),
        ):
            context: Any = stream_context(link.dockerfile, files)
            for event in self.engine.api.build(
                fileobj=context,
                custom_context=True,
                tag=link.name,
                network_mode="none",
                forcerm=True,
                rm=True,
                use_config_proxy=False,
                decode=True,
            ):
                if "error" in event:
                    raise DockerException(event["error"])
                self.progress.detail(str(event.get("stream", "")).strip())

    def _make_room(self, size: int) -> None:
        self.cache.make_room(size, while_building=size * _COPIES_WHILE_BUILDING)
        root = Path(self.engine.info.get("DockerRootDir", "/"))
        try:
            free = shutil.disk_usage(root).free
        except OSError:  # We may not look; the engine will say so itself if it runs out.
            return
        if free < size * _COPIES_WHILE_BUILDING:
            raise SetupError(
                f"Not enough disk space: the build needs {format_bytes(size * _COPIES_WHILE_BUILDING)}, "
                f"and {root} has {format_bytes(free)} free. Free some space, or move Docker's data-root."
            )
