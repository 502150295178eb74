"""The Docker backend."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness import emulator
from harness.environment.cache.bytecode import BytecodeCheck
from harness.environment.images import Toolkit
from harness.environment.lock import Lock, LockedPackage
from harness.environment.recipes import Device
from harness.files import owned_folder
from harness.host import ImageFacts, usable_memory
from harness.sandbox.devices import Device as RealDevice
from harness.sandbox.docker.builder import Base, Builder, Contents, read_contents
from harness.sandbox.docker.containers import (
    Host,
    calling_user,
    container_request,
    remove_abandoned,
    run_container,
)
from harness.sandbox.docker.engine import Engine
from harness.sandbox.job import CERTIFICATE_VARIABLES, DRIVER, Driver, Job, sweeping_bytecode

# What a container needs of the host for its steps to run as they would in a venv.


def with_link_targets(paths: Iterable[Path]) -> list[Path]:
    """A model's folder may hold links to files elsewhere, at any depth, which must be mounted too."""
    found = list(paths)
    walked = set()
    for path in found:  # It grows meanwhile.
        if not path.is_dir() or path.resolve() in walked:
            continue
        walked.add(path.resolve())
        for link in (inner for inner in path.rglob("*") if inner.is_symlink() and inner.exists()):
            target = Path(os.path.normpath(link.parent / link.readlink()))
            if target.exists() and not target.is_relative_to(path) and target not in found:
                found.append(target)
    return found


def certificates() -> list[Path]:
    """The files and folders that the user's variables name, which steps with a network inherit."""
    values = (value for name, value in os.environ.items() if name.lower() in CERTIFICATE_VARIABLES)
    paths = (Path(path) for value in values for path in value.split(os.pathsep))
    return [path for path in paths if path.is_absolute() and path.exists()]


def write_accounts(job: Job, user: str, present: Mapping[str, str]) -> dict[str, Path]:
    """Give the image's /etc/passwd and /etc/group with the caller added, where they lack the caller."""
    uid, gid = user.split(":")
    lines = {"/etc/passwd": f"repro:x:{uid}:{gid}::{job.home}:/bin/sh", "/etc/group": f"repro:x:{gid}:"}
    files = {}
    for inside, line in lines.items():
        known = present.get(inside, "").splitlines()
        if line.split(":")[2:3] not in (entry.split(":")[2:3] for entry in known):
            files[inside] = job.folder / Path(inside).name
            files[inside].write_text("\n".join([*known, line, ""]))
    return files


# Run cells in an image of ours, or in an engine's official one.

_PYTHON_PATIENCE = 300


@dataclass(frozen=True)
class DockerRuntime:
    engine: Engine
    image: ImageFacts
    contents: Contents
    bytecode: Path | None
    """None in an official image, which has its own."""
    isolation_warning: None = None

    @property
    def python_version(self) -> str:
        return self.contents.python_version

    def variables(self, devices: Sequence[RealDevice]) -> Mapping[str, str]:
        own = {"PYTHONPYCACHEPREFIX": str(self.bytecode)} if self.bytecode else {"PYTHONUNBUFFERED": "1"}
        return {**self.contents.variables, **own}

    def device_numbers(self, devices: Sequence[RealDevice]) -> list[int]:
        """A container sees its own devices only, numbered from 0."""
        return list(range(len(devices)))

    @contextmanager
    def start(self, job: Job) -> Iterator[Driver]:
        assert not job.confined, "`place` keeps a confined cell from Docker."
        wanted = with_link_targets([*job.read_only, *(certificates() if job.network else ())])
        job = replace(job, read_only=[DRIVER, emulator.RUNTIME, *wanted])
        job.write({"own_network": False, "own_mounts": False, "in_container": True})
        if self.bytecode is None:  # Some official images have `python3` alone.
            job.add_tool("python", f'exec {self.contents.python} "$@"')
        user = calling_user(rootless=self.engine.is_rootless)
        host = Host(user, usable_memory() // 2, accounts=write_accounts(job, user, self.contents.accounts))
        writable = [*job.writable, *([self.bytecode] if self.bytecode else [])]
        with (
            sweeping_bytecode(self.bytecode, job),
            run_container(
                self.engine, container_request(self.image.id, self.contents.python, job, writable, host)
            ) as driver,
        ):
            yield driver

    def run_python(self, cache: Path, arguments: Sequence[str]) -> str:
        """Run the image's Python with the cache in sight, and give what it printed."""
        with owned_folder(cache / "work", "python-") as folder:
            host = Host(calling_user(rootless=self.engine.is_rootless), usable_memory() // 2)
            job = Job(folder, folder, read_only=[cache])
            request = container_request(self.image.id, self.contents.python, job, (), host)
            request |= {"entrypoint": [self.contents.python], "command": list(arguments)}
            with run_container(self.engine, request) as container:
                container.wait(_PYTHON_PATIENCE)
        return container.output()


@dataclass(frozen=True)
class DockerBackend:
    builder: Builder

    @cached_property
    def engine(self) -> Engine:
        remove_abandoned(self.builder.engine)
        return self.builder.engine

    def base(self, name: str, *, with_cann: bool = False) -> Base:
        image = self.engine.fetch_image(name, self.builder.progress)
        return Base(name, image, self._contents(image, with_cann))

    @contextmanager
    def open_built(
        self, lock: Lock, device: Device, base_name: str, toolkit: Toolkit | None = None
    ) -> Iterator[DockerRuntime]:
        base = self.base(base_name)
        with self.builder.open(lock, device, base, toolkit) as (name, folder):
            image = self.engine.fetch_image(name, self.builder.progress)
            (bytecode := folder / "bytecode").mkdir(exist_ok=True)
            facts = ImageFacts(name=name, id=image["Id"], base=base.name, base_id=_digest_or_id(base.image))
            runtime = DockerRuntime(self.engine, facts, self._contents(image, device == "ascend"), bytecode)
            cache = self.builder.cache
            run_python = partial(runtime.run_python, cache.root)
            cache.add_check(BytecodeCheck(bytecode, run_python, cache.root / "work"))
            yield runtime

    def official_runtime(self, official: Base) -> DockerRuntime:
        name, image = official.name, official.image
        facts = ImageFacts(name=name, id=image["Id"], base=name, base_id=_digest_or_id(image))
        return DockerRuntime(self.engine, facts, official.contents, None)

    def _contents(self, image: dict[str, Any], with_cann: bool) -> Contents:
        return read_contents(
            self.engine, image, self.builder.cache.root / "image-contents", with_cann=with_cann
        )


def lock_of(official: Base, target: str) -> Lock:
    """What an image has installed, in a lock's form. It has no hashes: the image's digest pins it."""
    packages = {}
    for name, version in official.contents.packages.items():
        with suppress(InvalidVersion):
            packages[canonicalize_name(name)] = LockedPackage(
                canonicalize_name(name), Version(version), (), 0
            )
    found = official.contents
    return Lock(
        target,
        found.python_version,
        found.architecture,
        None,
        tuple(packages[name] for name in sorted(packages)),
    )


def _digest_or_id(image: dict[str, Any]) -> str:
    return str(next(iter(image.get("RepoDigests") or ()), image["Id"]))
