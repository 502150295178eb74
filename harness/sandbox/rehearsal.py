"""A rehearsal: the path of real devices, with the emulator where the driver would be."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from harness import emulator, locations
from harness.emulator.runtime.repro_emulator.vendor import ledger
from harness.errors import SetupError, UsageError, suggest
from harness.host import ImageFacts
from harness.sandbox.devices import (
    VISIBILITY_VARIABLES,
    Device,
    Discover,
    Inventory,
    Machine,
    profile_and_count,
)
from harness.sandbox.job import Driver, Job, Runtime
from harness.sandbox.leases import Leases
from harness.scenario.format import Hardware

_MOST_DEVICES = 64
_JOURNAL = "REPRO_EMULATOR_JOURNAL"
# The emulator's hooks cannot be taken out of a process again, so they must not get into ours.
_DISCOVER = """
import pickle, sys
sys.path[:] = sys.argv[2:]
from harness import emulator
from harness.sandbox.devices import Machine
exec(emulator.STARTUP_LINE)
for _ in sys.stdin:
    sys.stdout.buffer.write(pickle.dumps(Machine().inventory(sys.argv[1])))
    sys.stdout.flush()
"""


@dataclass(frozen=True)
class Rehearsal:
    """The host that is played: `count` devices of one of the emulator's profiles."""

    profile: str
    count: int

    @classmethod
    def parse(cls, text: str, hardware: str | None = None) -> Self:
        """`hardware` is that of `--hardware`, which must agree."""
        profile, count = profile_and_count("--rehearse", text, _MOST_DEVICES, "h100:2")
        if profile not in emulator.PROFILES:
            raise UsageError(
                f"--rehearse: there is no profile {profile!r}. {suggest(profile, emulator.PROFILES)}"
            )
        if hardware not in (None, emulator.PROFILES[profile].kind):
            raise UsageError(f"--rehearse: {profile} is no {hardware} device. Leave out --hardware.")
        return cls(profile, count)

    def __str__(self) -> str:
        return f"{self.profile}:{self.count}"

    @property
    def kind(self) -> str:
        return emulator.PROFILES[self.profile].kind

    @property
    def remark(self) -> str:
        return f"this is a rehearsal of {self}"

    @property
    def folder(self) -> Path:
        """Has the leases of its devices, and the ledgers of their memory."""
        return locations.cache() / "rehearsals" / self.profile

    @property
    def root(self) -> Path:
        """Where the driver's files are, in place of /."""
        return emulator.toolkit() / emulator.ASCEND_HOST

    @staticmethod
    def as_emulated(hardware: Hardware) -> Hardware:
        """What a variant runs on in truth. It gets no `profile`, which earlier releases could not read."""
        return hardware.model_copy(update={"emulated": True}) if hardware.needs_devices else hardware

    def variables(self, count: int) -> dict[str, str]:
        """What turns on `count` of its devices, but for the journal, which is each job's own."""
        variables = emulator.variables(self.kind, count, Path(), profile=self.profile)
        if self.kind == "ascend":  # The real torch-npu is installed. The emulator loads its stand-in itself.
            variables["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        return {name: value for name, value in variables.items() if name != _JOURNAL}

    @property
    def programs(self) -> Path:
        return emulator.toolkit() / "bin" if self.kind == "cuda" else self.root / "usr/local/bin"

    def host_variables(self) -> dict[str, str]:
        """The variables of a process on the host. Those that choose among real devices do not apply."""
        left_out = (_JOURNAL, *VISIBILITY_VARIABLES.values())
        path = [self.programs, Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        return {
            **{name: value for name, value in os.environ.items() if name not in left_out},
            **self.variables(self.count),
            ledger.LEDGERS_VARIABLE: str(self.folder / "ledgers"),
            "PATH": os.pathsep.join(map(str, path)),
        }

    def machine(self) -> Machine:
        absent = partial(Inventory, remark=self.remark)
        discover: dict[str, Discover] = dict.fromkeys(VISIBILITY_VARIABLES, absent)
        return Machine({**discover, self.kind: _Discovery(self)}, is_real=False)

    def show_memory(self, job: Job, numbers: Sequence[int]) -> None:
        """Let the host's driver see what the job's processes allocate. `numbers` are its devices in the job.

        Through a hard link, a process that outlives the job's folder still shows.
        """
        (own := job.notes / (emulator.JOURNAL_NAME + ledger.SUFFIX)).touch()
        (links := self.folder / "ledgers").mkdir(parents=True, exist_ok=True)
        for device, number in zip(job.devices, numbers, strict=True):
            (new := links / f"new-{device.number}").unlink(missing_ok=True)
            new.hardlink_to(own)
            new.replace(links / ledger.link_name(device.number, number))


class _Discovery:
    """Runs the real discovery in a process that has the stand-in driver. It ends when our pipe closes."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        self._lock = threading.Lock()

    @cached_property
    def _process(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-c", _DISCOVER, self._rehearsal.kind, *sys.path],
            env=self._rehearsal.host_variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
        weakref.finalize(self, process.communicate)
        return process

    def __call__(self) -> Inventory:
        with self._lock:
            process = self._process
            assert process.stdin and process.stdout and process.stderr
            try:
                os.write(process.stdin.fileno(), b"\n")
                inventory: Inventory = pickle.load(process.stdout)
            except (BrokenPipeError, EOFError):
                words = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
                del self._process
                raise SetupError(
                    f"The rehearsal's driver has ended: {words or 'it was killed'}. Run again."
                ) from None
            return replace(inventory, remark=inventory.remark or self._rehearsal.remark)


@dataclass(frozen=True, kw_only=True)
class RehearsalLeases(Leases):
    """The host's ports and memory are real, and shared with every cell. The devices are leased apart."""

    rehearsal: Rehearsal

    @property
    def apart(self) -> Leases:
        return Leases(self.machine, self.progress, self.clock, self.rehearsal.folder / "leases")

    def devices(self, hardware: Hardware) -> AbstractContextManager[list[Device]]:  # type: ignore[override]
        return self.apart.devices(hardware)

    def is_leased(self, name: str) -> bool:
        return self.apart.is_leased(name)


@dataclass(frozen=True)
class RehearsalRuntime:
    """An environment for real devices, in which the emulator answers for the driver."""

    real: Runtime
    rehearsal: Rehearsal

    @property
    def python_version(self) -> str:
        return self.real.python_version

    @property
    def image(self) -> ImageFacts | None:
        return self.real.image

    @property
    def isolation_warning(self) -> str | None:
        return self.real.isolation_warning

    def device_numbers(self, devices: Sequence[Device]) -> list[int]:
        return self.real.device_numbers(devices)

    def variables(self, devices: Sequence[Device]) -> Mapping[str, str]:
        """A container has its own devices only, and a venv sees all of the host's."""
        variables = self.real.variables(devices)
        own, _, system = variables.get("PATH", "").partition(os.pathsep)
        return {
            **variables,
            **self.rehearsal.variables(len(devices) if self.image else self.rehearsal.count),
            "PATH": os.pathsep.join(filter(None, [own, str(self.rehearsal.programs), system])),
        }

    @contextmanager
    def start(self, job: Job) -> Iterator[Driver]:
        ours = replace(
            job,
            steps=[self._step(step, job) for step in job.steps],
            shell=job.shell and self._completed(job.shell, job),
            held_shell=job.held_shell and self._completed(job.held_shell, job),
            read_only=[*job.read_only, emulator.toolkit()],
            devices=() if job.confined else job.devices,  # Confinement would let the real nodes in.
        )
        with self.real.start(ours) as driver:
            self.rehearsal.show_memory(job, self.device_numbers(job.devices))
            yield driver

    def _step(self, step: Mapping[str, Any], job: Job) -> Mapping[str, object]:
        return {**step, "env": self._completed(step["env"], job)} if "env" in step else step

    def _completed(self, variables: Mapping[str, str], job: Job) -> dict[str, str]:
        completed = {**variables, _JOURNAL: str(job.notes / emulator.JOURNAL_NAME)}
        if self.image and self.image.name == self.image.base:  # An official image lacks our .pth file.
            paths = [str(emulator.toolkit() / emulator.SITE), variables.get("PYTHONPATH")]
            completed["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return completed
