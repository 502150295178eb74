"""The host's side of the emulator. What runs inside the engine's processes is under runtime/."""

import dataclasses
import json
import os
import platform
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

from harness import locations
from harness.emulator.runtime.repro_emulator.profile import Profile
from harness.emulator.runtime.repro_emulator.vendor.ascend import npu_smi
from harness.errors import SetupError
from harness.files import digest_files, hold, owned_folder, write_whole

_HERE = Path(__file__).resolve().parent
RUNTIME = _HERE / "runtime"
JOURNAL_NAME = "emulator.jsonl"

# A .pth line reaches every Python process of the environment, and leaves PYTHONPATH and sitecustomize
# to the scenario. It does nothing in a cell that is not emulated. A step that unsets REPRO_EMULATOR_PATH
# has no device, but still needs the hollow libraries to import torch.
STARTUP_LINE = (
    "import os, sys; on = os.environ.get('REPRO_EMULATOR_PATH'); "
    "path = on or os.environ.get('REPRO_EMULATOR_LIBRARIES'); path and (path in sys.path or "
    "sys.path.append(path), __import__('repro_emulator').install(with_device=bool(on)))\n"
)

_PROFILES_FILE = _HERE / "profiles.toml"
_DATA = tomllib.loads(_PROFILES_FILE.read_text(encoding="utf-8"))
PROFILES = {name: Profile(**fields) for name, fields in _DATA["profiles"].items()}

_CUDA_RUNTIME = RUNTIME / "repro_emulator/vendor/cuda/runtime.c"
_NPU_BACKEND = RUNTIME / "repro_emulator/vendor/ascend/backend.cpp"
ASCEND_HOST = "ascend-host"
"""Within the toolkit, what Ascend's driver installs on a host. Only a rehearsal has it."""
SITE = "site"
"""Within the toolkit. On PYTHONPATH, it starts the emulator in an environment that lacks our .pth file."""

_RUN = '#!/bin/sh\nPYTHONPATH="$REPRO_EMULATOR_LIBRARIES" exec python3 -S -m repro_emulator.vendor.{} "$@"\n'
_PROGRAMS = {
    "bin/nvcc": _RUN.format("cuda.programs nvcc"),
    "bin/nvidia-smi": _RUN.format("cuda.programs nvidia-smi"),
    f"{ASCEND_HOST}/usr/local/bin/npu-smi": _RUN.format("ascend.npu_smi"),
}
_FILES = {
    f"{SITE}/sitecustomize.py": STARTUP_LINE,
    f"{ASCEND_HOST}/usr/local/Ascend/driver/version.info": f"Version={npu_smi.DRIVER_VERSION}\n",
    f"{ASCEND_HOST}/etc/ascend_install.info": "Driver_Install_Path_Param=/usr/local/Ascend\n",
    f"{ASCEND_HOST}/dev/davinci_manager": "",
}


def default_profile(kind: str) -> str:
    return str(_DATA["defaults"][kind])


def variables(
    kind: str,
    count: int,
    logs: Path,
    runtime: Path = RUNTIME,
    *,
    profile: str | None = None,
    memory_gb: float | None = None,
    toolkit: Path | None = None,
) -> dict[str, str]:
    """What turns the emulator on. `runtime` and `toolkit` are paths as the cell sees them."""
    device = PROFILES[profile or default_profile(kind)]
    device = dataclasses.replace(device, memory_gb=memory_gb or device.memory_gb)
    folder = str(toolkit or _toolkit())
    return {
        "REPRO_EMULATOR_PATH": str(runtime),
        "REPRO_EMULATOR_LIBRARIES": str(runtime),
        "REPRO_EMULATOR_KIND": kind,
        "REPRO_EMULATOR_DEVICES": str(count),
        "REPRO_EMULATOR_JOURNAL": str(logs / JOURNAL_NAME),
        "REPRO_EMULATOR_PROFILE": json.dumps(dataclasses.asdict(device)),
        "REPRO_EMULATOR_TOOLKIT": folder,
        # Libraries look here for nvcc before they look at the host's /usr/local/cuda.
        **({"CUDA_HOME": folder, "CUDA_PATH": folder} if kind == "cuda" else {}),
    }


def toolkit() -> Path:
    """A folder with the compiled runtime in lib/, and NVIDIA's programs in bin/. Built on first use."""
    sources = digest_files(_HERE, [_CUDA_RUNTIME, _NPU_BACKEND, Path(__file__).resolve()])
    folder = locations.cache() / "emulator" / f"{platform.machine()}-{sources}"
    if not folder.is_dir():
        with hold(folder.with_suffix(".hold")), owned_folder(folder.parent, "build-") as scratch:
            if not folder.is_dir():
                _build_toolkit(scratch).rename(folder)
    return folder


_toolkit = toolkit


def _build_toolkit(scratch: Path) -> Path:
    folder = scratch / "toolkit"
    (folder / "lib").mkdir(parents=True)
    for name, text in (_PROGRAMS | _FILES).items():
        write_whole(folder / name, text)
        (folder / name).chmod(0o755 if name in _PROGRAMS else 0o644)
    # Linked against no C library, it takes that of whichever image loads it.
    target = f"{platform.machine()}-linux-gnu.2.17"
    plain_cpp = [
        "-nostdinc++",
        "-fno-exceptions",
        "-fno-rtti",
        "-funwind-tables",
        "-Wno-return-type-c-linkage",
    ]
    for arguments in (
        ["cc", "-target", target, "-O2", "-g0", "-fPIC", "-c", _CUDA_RUNTIME, "-o", "runtime.o"],
        ["ld.lld", "-shared", "-Bsymbolic", "runtime.o", "-o", folder / "lib/runtime.so"],
        ["cc", "-target", target, "-O2", "-g0", "-fPIC", *plain_cpp, "-c", _NPU_BACKEND, "-o", "npu.o"],
        ["ld.lld", "-shared", "-Bsymbolic", "--eh-frame-hdr", "npu.o", "-o", folder / "lib/npu_backend.so"],
    ):
        finished = subprocess.run(
            [sys.executable, "-m", "ziglang", *map(str, arguments)],
            cwd=scratch,
            env={**os.environ, "ZIG_GLOBAL_CACHE_DIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)},
            capture_output=True,
            text=True,
        )
        if finished.returncode:
            raise SetupError(
                f"Could not build the emulator's CUDA runtime: {finished.stderr.strip()}\n"
                "Install the project again, with its dependency ziglang."
            )
    return folder


@cache
def digest() -> str:
    """Tells apart the results of different versions of the emulator."""
    return digest_files(
        _HERE, [*RUNTIME.rglob("*.py"), *RUNTIME.rglob("*.txt"), _CUDA_RUNTIME, _NPU_BACKEND, _PROFILES_FILE]
    )
