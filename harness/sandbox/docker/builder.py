"""Look inside a base image, and build a lock's image on it."""

import csv
import functools
import importlib.metadata
import inspect
import json
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import DockerException
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.environment import startup
from harness.environment.cache.store import Cache
from harness.environment.images import PREFIX, ImageCatalog, Toolkit, foundation_template, is_shared
from harness.environment.lock import Lock
from harness.environment.recipes import Device
from harness.environment.startup import STARTUP_FILE
from harness.environment.venvs import Venv, Venvs, contents_key
from harness.errors import SetupError
from harness.files import digest_value, owned_folder, write_whole
from harness.progress import Progress, format_bytes
from harness.sandbox import toolchain
from harness.sandbox.docker.containers import JOB_LABEL, run_container
from harness.sandbox.docker.engine import REPOSITORY, Engine, explained, keeping
from harness.sandbox.job import cann_setup

# Look inside an image: its Python, its packages and its variables. An image never changes, so once is enough.

_PATIENCE = 300
_MARK = "contents: "
_PROBE = f"""{inspect.getsource(toolchain)}
import importlib.metadata, json, os, platform, sys
first_wins = list(importlib.metadata.distributions())[::-1]
packages = {{found.metadata["Name"]: found.version for found in first_wins}}
print("\\n{_MARK}" + json.dumps({{
    "python": sys.executable, "python_version": platform.python_version(), "architecture": platform.machine(),
    "glibc": platform.libc_ver()[1], "packages": packages, "variables": dict(os.environ),
    "toolchain": find_toolchain(os.environ),
    "accounts": {{
        path: open(path, errors="replace").read()
        for path in ("/etc/passwd", "/etc/group") if os.path.isfile(path)
    }},
}}))
"""
_OF_THE_PROBE = ("HOME", "HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_", "NVIDIA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Contents:
    python: str
    python_version: str
    architecture: str
    glibc: str
    packages: dict[str, str]
    variables: dict[str, str]
    accounts: dict[str, str]
    """The text of /etc/passwd and /etc/group."""
    toolchain: dict[str, str]
    """As `find_toolchain` gives it. A note that lacks this is from an earlier release, and is made again."""


def read_contents(
    engine: Engine, image: dict[str, Any], memory: Path, *, with_cann: bool = False
) -> Contents:
    file = memory / f"{image['Id'].rpartition(':')[2]}{'-cann' * with_cann}.json"
    with suppress(OSError, ValueError, TypeError):
        return Contents(**json.loads(file.read_bytes()))
    found = _probe(engine, image, memory, with_cann)
    found["variables"] = {
        name: value for name, value in found["variables"].items() if name not in _OF_THE_PROBE
    }
    write_whole(file, json.dumps(found))
    return Contents(**found)


def _probe(engine: Engine, image: dict[str, Any], memory: Path, with_cann: bool) -> dict[str, Any]:
    command = ["python3", "-c", _PROBE]
    if with_cann:
        command = [
            "/bin/sh",
            "-c",
            f'exec "$(command -v bash || echo sh)" -c {shlex.quote(cann_setup() + shlex.join(command))}',
        ]
    with owned_folder(memory, "probe-") as owner:
        request = {
            "image": image["Id"],
            "entrypoint": command[:1],
            "command": command[1:],
            "stdin_open": True,
            "environment": {"NVIDIA_VISIBLE_DEVICES": "void"},
            "labels": {JOB_LABEL: str(owner)},
            "use_config_proxy": False,  # A proxy's password must not come back among the variables.
            "host_config": {"auto_remove": True, "network_mode": "none"},
        }
        with run_container(engine, request) as container:
            container.wait(_PATIENCE)
    for line in container.output().splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line.removeprefix(_MARK)))
    name = next(iter(image.get("RepoTags") or ()), image["Id"])
    raise SetupError(
        f"Python does not run in the image {name}: {container.last_words()}. Pass another --base-image."
    )


# Stream a build context out of a virtual environment that the host has installed from the lock.

_CHUNK = 1 << 20
# uv starts a script with its Python's path, or, where that has a space or is long, with a line of shell.
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' [^\n]*\n' '''\n|#![^\n]*/bin/python[\d.]*\n")


def layer_files(venv: Venv, *, shared: bool) -> dict[str, Path]:
    """The files of the shared packages or of all the others, by their path within the environment."""
    (site_packages,) = venv.prefix.glob("lib/*/site-packages")
    files = [] if shared else [site_packages / STARTUP_FILE, *site_packages.glob(f"{startup.FOLDER}/**/*")]
    for package in importlib.metadata.distributions(path=[str(site_packages)]):
        if is_shared(canonicalize_name(package.name)) == shared:
            records = csv.reader((package.read_text("RECORD") or "").splitlines())
            files += (Path(os.path.normpath(site_packages / record[0])) for record in records if record)
    return {str(file.relative_to(venv.prefix)): file for file in sorted(files) if file.is_file()}


def check_glibc(venv: Venv, glibc: str, base: str) -> None:
    """The wheels were chosen for the host.

    One that needs a newer C library would fail as if the engine had.
    """
    for package in importlib.metadata.distributions(
        path=[str(path) for path in venv.prefix.glob("lib/*/site-packages")]
    ):
        tags = package.read_text("WHEEL") or ""
        needs = [Version(f"{major}.{minor}") for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", tags)]
        if needs and (not glibc or min(needs) > Version(glibc)):
            raise SetupError(
                f"{package.name} needs glibc {min(needs)}, and {base} has {glibc or 'none'}. "
                "Pass a newer --base-image."
            )


def stream_context(dockerfile: str, files: Mapping[str, Path]) -> Iterator[bytes]:
    """A tar archive, in pieces: it can be larger than memory."""
    yield from _member("Dockerfile", 0o644, dockerfile.encode())
    for name, file in files.items():
        status = file.stat()
        mode = 0o755 if status.st_mode & 0o100 else 0o644
        if name.startswith("bin/") and status.st_size < _CHUNK:
            data = file.read_bytes()
            if shebang := _SHEBANG.match(data):
                data = f"#!{PREFIX}/bin/python\n".encode() + data[shebang.end() :]
            yield from _member(f"environment/{name}", mode, data)
            continue
        yield _header(f"environment/{name}", mode, status.st_size)
        with file.open("rb") as stream:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        yield from _padding(status.st_size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, mode: int, data: bytes) -> Iterator[bytes]:
    yield _header(name, mode, len(data)) + data
    yield from _padding(len(data))


def _header(name: str, mode: int, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.mode, member.size = mode, size
    return member.tobuf()


def _padding(size: int) -> Iterator[bytes]:
    if size % tarfile.BLOCKSIZE:  # An empty piece would end a chunked upload.
        yield bytes(-size % tarfile.BLOCKSIZE)


# Build a lock's image as a chain: base, foundation, nvcc, the packages shared on one torch, and the rest.
# Each link is named by its content and is an entry of the cache, so it is built once and evicted like a venv.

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
    copied_bytes: int = 0
    """At most this much comes from another image."""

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
    def open(
        self, lock: Lock, device: Device, base: Base, toolkit: Toolkit | None = None
    ) -> Iterator[tuple[str, Path]]:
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

                chain = self._chain(lock, device, base, toolkit, venv)
                folders = [held.enter_context(self._open_link(link)) for link in chain]
            for link in reversed(
                chain
            ):  # A parent frees nothing until its children are gone, so it goes last.
                held.enter_context(self._open_link(link))
            yield chain[-1].name, folders[-1]

    def _chain(
        self, lock: Lock, device: Device, base: Base, toolkit: Toolkit | None, venv: Callable[[], Venv]
    ) -> list[Link]:
        dockerfile = self.catalog.dockerfile(foundation_template(device), base=base.image["Id"])
        chain = [Link(digest_value(dockerfile), f"Python {lock.python} on {base.name}", dockerfile)]
        if toolkit:
            source = self.engine.fetch_image(toolkit.image, self.progress)
            dockerfile = self.catalog.dockerfile(
                "toolkit", parent=chain[-1].name, toolkit=Toolkit(source["Id"], toolkit.cuda)
            )
            label = f"the CUDA {toolkit.cuda} toolkit"
            chain.append(Link(digest_value(dockerfile), label, dockerfile, copied_bytes=source["Size"]))
        if shared := [package for package in lock.installed if is_shared(package.name)]:
            dockerfile = self.catalog.dockerfile("layer", parent=chain[-1].name)
            # With hashes: a vendor's index can hold another build under the same version.
            held = [(package.requirement, package.build_env) for package in shared]
            trimmed = [patterns for name, patterns in lock.withheld.files.items() if is_shared(name)]
            patch = [lock.patch.digest] if lock.patch and is_shared(lock.patch.package) else []
            key = digest_value([dockerfile, held, *trimmed, *patch])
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
        size = link.copied_bytes + sum(file.stat().st_size for file in files.values())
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
