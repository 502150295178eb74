"""What every backend offers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness import locations
from harness.files import remove_tree
from harness.host import ImageFacts
from harness.sandbox.devices import Device

DRIVER = locations.PACKAGE / "driver"
CERTIFICATE_VARIABLES = ("ssl_cert_file", "ssl_cert_dir", "requests_ca_bundle", "curl_ca_bundle")


@dataclass(frozen=True)
class Job:
    """One run of the driver. Every path is the same inside the sandbox and outside."""

    folder: Path
    """Holds the job's file, and whatever the driver and the steps write."""
    temporary: Path
    steps: Sequence[Mapping[str, object]] = ()
    read_only: Sequence[Path] = ()
    network: bool = False
    devices: Sequence[Device] = ()
    shell: Mapping[str, str] | None = None
    """If set, the driver runs no steps, and opens a shell with these variables."""
    held_shell: Mapping[str, str] | None = None
    """If set, the servers outlast the steps, and the host may have a shell with these variables."""
    debug_mark: Path | None = None
    """If set, the cell stands still while this file names a process."""
    confined: bool = False
    """Whether the steps see only the system, `read_only` and their own folders."""
    hidden: Sequence[Path] = ()
    """What confined steps must not see even if it lies within the system's folders."""
    among_hosts: Mapping[str, object] | None = None
    """What the driver must know if the cell has several hosts. See harness/driver/crew.py."""
    writable: Sequence[Path] = ()
    """Folders that outlast the job, and that steps may write unless they are confined."""

    @property
    def file(self) -> Path:
        return self.folder / "job.json"

    @property
    def events(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def stacks(self) -> Path:
        """Where Python processes write their stacks when the driver asks."""
        return self.folder / "stacks"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def notes(self) -> Path:
        """Where the emulator writes. Confined steps cannot write beside the logs."""
        return self.folder / "emulator" if self.confined else self.logs

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def tools(self) -> Path:
        """On the steps' PATH behind the environment's own folder, for what that lacks."""
        return self.folder / "tools"

    @property
    def shell_socket(self) -> Path:
        return self.temporary / "shell"

    @property
    def end_mark(self) -> Path:
        """Making this file ends the steps of a cell that is held."""
        return self.folder / "end"

    def add_tool(self, name: str, script: str) -> None:
        self.tools.mkdir(exist_ok=True)
        (self.tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / name).chmod(0o755)

    def make_folders(self) -> None:
        for folder in (self.logs, self.scratch, self.home):
            folder.mkdir(exist_ok=True)
        self.stacks.touch()

    def write(self, isolation: Mapping[str, object]) -> None:
        """Write the driver's input. `isolation` says what it has to set up from within."""
        self.make_folders()
        paths = {
            "stacks": self.stacks,
            "events": self.events,
            "logs": self.logs,
            "scratch": self.scratch,
            "socket": self.shell_socket,
            "debug_mark": self.debug_mark,
            "end_mark": self.end_mark,
        }
        roles = {"shell": self.shell, "held_shell": self.held_shell, "among_hosts": self.among_hosts}
        self.file.write_text(
            json.dumps({"steps": self.steps, "isolation": isolation, **roles, **paths}, default=str)
        )


class Driver(Protocol):
    """A running driver. Leaving its context ends it, and all that it started."""

    def wait(self, seconds: float) -> bool:
        """Wait a little, and say whether it has ended."""

    def stop(self) -> None:
        """Ask it to end the cell now."""

    def memory_kills(self) -> int | None:
        """How often the kernel has killed, for lack of memory, what may be one of its processes.

        None if that cannot be told until it has ended.
        """

    def last_words(self) -> str:
        """What it printed, which is nothing unless it failed."""


class Runtime(Protocol):
    """A built environment, kept from eviction while its context lasts."""

    @property
    def python_version(self) -> str: ...

    @property
    def image(self) -> ImageFacts | None: ...

    def variables(self, devices: Sequence[Device]) -> Mapping[str, str]:
        """What steps need in order to run in it, on these real devices."""

    def device_numbers(self, devices: Sequence[Device]) -> list[int]:
        """What the visibility variable calls these devices within it."""

    @property
    def isolation_warning(self) -> str | None:
        """Why cells cannot have a network and processes of their own, if they cannot."""

    def start(self, job: Job) -> AbstractContextManager[Driver]: ...


def driver_arguments(job: Job) -> list[str]:
    """For any Python: isolated, so that nothing of the environment under test reaches the driver."""
    return ["-I", "-S", "-X", "utf8", str(DRIVER / "__main__.py"), str(job.file)]


@contextmanager
def sweeping_bytecode(bytecode: Path | None, job: Job) -> Iterator[None]:
    """Remove what was compiled from the job's own files, whose paths never come again."""
    try:
        yield
    finally:
        for folder in (job.folder, job.temporary) if bytecode else ():
            remove_tree(Path(f"{bytecode}{folder}"))


# What a container needs from an Ascend host, by vllm-ascend's installation guide.

CONTROL_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
DRIVER_FILES = (
    "/usr/local/dcmi",
    "/usr/local/bin/npu-smi",
    "/usr/local/Ascend/driver/lib64",
    "/usr/local/Ascend/driver/version.info",
    "/etc/ascend_install.info",
    "/usr/local/Ascend/driver/tools/hccn_tool",  # These two tell the NPUs' own addresses, for other hosts.
    "/etc/hccn.conf",
)
# CANN's images source these in their entrypoint, which we replace. The second comes with CANN 8.5.
SETUP_SCRIPTS = (
    "/usr/local/Ascend/ascend-toolkit/set_env.sh",
    "$ASCEND_HOME_PATH/share/info/ascendnpu-ir/bin/set_env.sh",
    "/usr/local/Ascend/nnal/atb/set_env.sh",
)


def cann_setup(scripts: Sequence[str] = SETUP_SCRIPTS) -> str:
    """Shell text to put before a command that needs CANN's variables.

    ATB's script imports torch to choose between two builds of its libraries. With no driver in sight, that
    import fails in torch-npu, and the script takes the wrong build. So torch-npu is not loaded meanwhile.
    """
    name = "TORCH_DEVICE_BACKEND_AUTOLOAD"
    sourcing = "".join(f'[ ! -f "{script}" ] || . "{script}"; ' for script in scripts)
    return f'autoload=${name}; export {name}=0; {sourcing}{name}=$autoload; [ "$autoload" ] || unset {name}; '
