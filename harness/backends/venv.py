"""The venv backend: a virtual environment in the cache, and a sandbox on this host."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness import locations
from harness.backends.base import Driver, Job
from harness.backends.sandbox import Sandbox
from harness.environment import Lock
from harness.environment.venvs import Venv, Venvs
from harness.files import remove_tree

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class VenvRuntime:
    venv: Venv
    sandbox: Sandbox
    cache_root: Path

    @property
    def python_version(self) -> str:
        return self.venv.python_version

    @property
    def variables(self) -> Mapping[str, str]:
        return {
            "PATH": os.pathsep.join([str(self.venv.python.parent), _SYSTEM_PATH]),
            "VIRTUAL_ENV": str(self.venv.prefix),
            "PYTHONPYCACHEPREFIX": str(self.venv.bytecode),
        }

    @property
    def weakness(self) -> str | None:
        if self.sandbox.refusal is None:
            return None
        return (
            f"This machine refuses namespaces ({self.sandbox.refusal}). Cells run one at a time, "
            "on free ports of the host's network, and environments are not read-only."
        )

    @contextmanager
    def start(self, job: Job) -> Iterator[Driver]:
        # All of the cache: environments and uv's packages share their files through hard links.
        read_only = [self.cache_root, locations.PACKAGE, *job.read_only]
        try:
            with self.sandbox.start(replace(job, read_only=read_only), [self.venv.bytecode]) as driver:
                yield driver
        finally:
            for folder in (job.folder, job.temporary):
                remove_tree(self.venv.bytecode / folder.relative_to("/"))


@dataclass(frozen=True)
class VenvBackend:
    venvs: Venvs
    scratch: Path
    name: str = "venv"

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox.probe(self.scratch)

    @contextmanager
    def open(self, lock: Lock) -> Iterator[VenvRuntime]:
        with self.venvs.open(lock) as venv:
            yield VenvRuntime(venv, self.sandbox, self.venvs.cache.root)
