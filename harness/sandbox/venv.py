"""The venv backend: a virtual environment in the cache, and a sandbox on this host."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness import emulator, locations
from harness.driver.confinement import COMPILED
from harness.environment.cache.bytecode import compile_seen
from harness.environment.lock import Lock
from harness.environment.venvs import Venv, Venvs
from harness.sandbox.devices import Device
from harness.sandbox.job import Driver, Job, sweeping_bytecode
from harness.sandbox.namespaces import Sandbox
from harness.sandbox.view import python_paths

_TOOLKIT_VARIABLES = {
    "cuda": r"LD_LIBRARY_PATH|CUDA_HOME",
    "ascend": r"LD_LIBRARY_PATH|TOOLCHAIN_HOME|(ASCEND|ATB|ASDOPS)_\w+",
}
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Installers name a Python with a long path on a second line, which the shell runs.
_PYTHON_SCRIPT = re.compile(rb"#!(.*\n'''exec')?.*python")


@dataclass(frozen=True)
class VenvRuntime:
    venv: Venv
    sandbox: Sandbox
    cache_root: Path
    image: None = None
    packages: Collection[str] = ()

    @property
    def python_version(self) -> str:
        return self.venv.python_version

    def variables(self, devices: Sequence[Device]) -> Mapping[str, str]:
        return {
            **(_toolkit_variables(devices[0].kind) if devices else {}),
            "PATH": os.pathsep.join([str(self.venv.python.parent), _SYSTEM_PATH]),
            "VIRTUAL_ENV": str(self.venv.prefix),
            "PYTHONPYCACHEPREFIX": str(self.venv.bytecode),
        }

    def device_numbers(self, devices: Sequence[Device]) -> list[int]:
        return [device.number for device in devices]

    @property
    def isolation_warning(self) -> str | None:
        if self.sandbox.refusal is None:
            return None
        return (
            f"This machine refuses namespaces ({self.sandbox.refusal}). Cells run one at a time, "
            "on free ports of the host's network, and environments are not read-only."
        )

    @contextmanager
    def start(self, job: Job) -> Iterator[Driver]:
        # Or `vllm serve`, on a release from before that command, would judge the host's vLLM.
        for name in filter(_is_python_program_of_the_host, {*self.packages, "pip", "pip3"}):
            job.add_tool(name, f"echo '{name}: not found in the environment' >&2; exit 127")
        with self._start_confined(job) if job.confined else self._start_plain(job) as driver:
            yield driver

    @contextmanager
    def _start_plain(self, job: Job) -> Iterator[Driver]:
        # All of the cache: environments and uv's packages share their files through hard links.
        read_only = [self.cache_root, locations.PACKAGE, *job.read_only]
        with (
            sweeping_bytecode(self.venv.bytecode, job),
            self.sandbox.start(
                replace(job, read_only=read_only), [self.venv.bytecode, *job.writable]
            ) as driver,
        ):
            yield driver

    @contextmanager
    def _start_confined(self, job: Job) -> Iterator[Driver]:
        venv = self.venv
        installed = [venv.prefix, *([Venv(venv.shared).prefix] if venv.shared else [])]
        installed += python_paths(venv.python)
        toolkit = _toolkit_folders(job.devices[0].kind) if job.devices else []
        job = replace(
            job, read_only=[*installed, *toolkit, *job.read_only], hidden=[self.cache_root, *job.hidden]
        )
        with self.sandbox.start(job, [venv.bytecode]) as driver:
            yield driver
        with suppress(OSError):  # Then the next cell compiles them again.
            names = os.fsdecode((job.folder / COMPILED).read_bytes()).split("\0")
            compile_seen(names, venv.bytecode, venv.python.resolve(), [*installed, emulator.RUNTIME])


@dataclass(frozen=True)
class VenvBackend:
    venvs: Venvs
    scratch: Path

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox.probe(self.scratch)

    @cached_property
    def confinement_refusal(self) -> str | None:
        return self.sandbox.refusal or self.sandbox.try_out(self.scratch, confined=True)

    @contextmanager
    def open(self, lock: Lock) -> Iterator[VenvRuntime]:
        with self.venvs.open(lock) as venv:
            yield VenvRuntime(venv, self.sandbox, self.venvs.cache.root, packages=lock.versions)


def _is_python_program_of_the_host(name: str) -> bool:
    if program := shutil.which(name, path=_SYSTEM_PATH):
        with suppress(OSError), Path(program).open("rb") as stream:
            return _PYTHON_SCRIPT.match(stream.read(500)) is not None
    return False


def host_variables(kind: str) -> dict[str, str]:
    """What leads a cell on real devices to this machine's own programs."""
    return {**_toolkit_variables(kind), "PATH": _SYSTEM_PATH}


def _toolkit_folders(kind: str) -> list[Path]:
    paths = (Path(path) for value in _toolkit_variables(kind).values() for path in value.split(os.pathsep))
    return [path for path in paths if path.is_absolute() and not Path.home().is_relative_to(path)]


def _toolkit_variables(kind: str) -> dict[str, str]:
    """With no image, real devices need the host's own toolkit, which the user's variables lead to."""
    found = {
        name: value for name, value in os.environ.items() if re.fullmatch(_TOOLKIT_VARIABLES[kind], name)
    }
    if kind == "cuda":
        return {**found, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # So that CUDA numbers devices as NVML does.
    cann = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if "/Ascend/" in path]
    return {**found, "PYTHONPATH": os.pathsep.join(cann)} if cann else found
