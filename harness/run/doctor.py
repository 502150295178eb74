"""What this machine can run, and for each thing that it cannot, what to do."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from harness.errors import ReproError, SetupError, explain_os_error
from harness.files import owned_folder
from harness.progress import format_bytes
from harness.run.services import Services
from harness.sandbox.devices import describe

GPUS_IN_DOCKER = "GPUs in Docker"
_ONE_ENVIRONMENT = 10e9
DEVICE_ADVICE = {
    "cuda": "For real CUDA variants, install NVIDIA's driver and check it with `nvidia-smi`.",
    "ascend": "For real Ascend variants, install the Ascend driver and check it with `npu-smi info`.",
}


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    ok: bool
    text: str
    """What was found, and if it is not ok, what to do."""
    essential: bool = False
    """Whether no new cell can run without it."""


def diagnose(services: Services) -> Iterator[Diagnosis]:
    checks: list[tuple[str, Callable[[Services], str], bool]] = [
        ("Cache", _cache, True),
        ("Package index", _index, True),
        ("Disk", _disk, False),
        ("Sandbox", _sandbox, False),
        ("Confinement", _confinement, False),
        ("Docker", _docker, False),
    ]
    for subject, kind in (("CUDA", "cuda"), ("Ascend", "ascend")):
        if services.rehearsal is None or services.rehearsal.kind == kind:
            checks.append((subject, partial(_devices, kind=kind), False))
    if services.machine.inventory("cuda").devices and services.docker_answers and not services.rehearsal:
        checks.append((GPUS_IN_DOCKER, _nvidia_runtime, False))
    for subject, check, essential in checks:
        try:
            yield Diagnosis(subject, True, check(services), essential)
        except ReproError as error:
            yield Diagnosis(subject, False, str(error), essential)
        except OSError as error:
            yield Diagnosis(subject, False, explain_os_error(error), essential)


def _cache(services: Services) -> str:
    with owned_folder(services.scratch, "doctor-"):
        return f"{services.cache.root}, with a budget of {format_bytes(services.cache.budget.limit)}"


def _disk(services: Services) -> str:
    free = shutil.disk_usage(services.cache.root).free
    if free < _ONE_ENVIRONMENT:
        raise SetupError(
            f"{format_bytes(free)} are free, and an engine's environment takes 6 to 9 GB. "
            "Run `repro gc`, or move REPRO_CACHE."
        )
    return f"{format_bytes(free)} free"


def _index(services: Services) -> str:
    services.index.ping()
    return "it answers"


def _sandbox(services: Services) -> str:
    if refusal := services.venv_backend.sandbox.refusal:
        raise SetupError(
            f"Namespaces are refused ({refusal}), so venv cells run one at a time on the host's network. "
            "Install util-linux and allow user namespaces (on Ubuntu: "
            "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`), or pass --backend docker."
        )
    return "each cell gets a network and processes of its own"


def _confinement(services: Services) -> str:
    if refusal := services.why_not_confined():
        raise SetupError(refusal)
    return "a stranger's steps can be kept from your files"


def _docker(services: Services) -> str:
    engine = services.docker_engine
    return f"engine {engine.info.get('ServerVersion')}" + ", rootless" * engine.is_rootless


def _nvidia_runtime(services: Services) -> str:
    # These are what the engine looks for when a container asks for a GPU.
    hooks = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")
    if "nvidia" in services.docker_engine.info.get("Runtimes", ()) or any(map(shutil.which, hooks)):
        return "the NVIDIA Container Toolkit is installed"
    raise SetupError(
        "Docker cannot hand out GPUs. Install the NVIDIA Container Toolkit, or pass --backend venv."
    )


def _devices(services: Services, kind: str) -> str:
    inventory = services.machine.inventory(kind)
    remark = f" ({inventory.remark})" if inventory.remark else ""
    if not inventory.devices:
        raise SetupError(f"No device{remark}. Emulated variants run without one. {DEVICE_ADVICE[kind]}")
    if troubles := [device.trouble for device in inventory.devices if device.trouble]:
        raise SetupError(
            f"{describe(inventory)}{remark}, but {'; '.join(troubles)}. "
            "Such a device is not leased out: end what holds it, or have it mended."
        )
    return describe(inventory) + remark
