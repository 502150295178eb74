"""Stand-ins for NVML and npu-smi, for tests on machines that have no device."""

import os
from pathlib import Path

from tests.support import REPOSITORY

NPU_SMI_SAMPLES = REPOSITORY / "tests/data/npu-smi"

_NVML = """
from types import SimpleNamespace
NVML_DEVICE_MIG_ENABLE = 1
class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return {count}
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetUUID(index): return f"GPU-{{index}}aaa"
def nvmlDeviceGetName(index): return "Test GPU"
def nvmlDeviceGetMemoryInfo(index): return SimpleNamespace(total=24 * 2**30, used=2**28)
def nvmlDeviceGetMigMode(index): raise NVMLError("Not Supported")
def nvmlSystemGetDriverVersion(): return {driver!r}
def nvmlDeviceGetCudaComputeCapability(index): return {capability!r}
"""


def fake_nvml(project, count: int, driver: str = "580.65.06", capability=(8, 9)) -> None:
    """Give the project's commands `count` idle GPUs of 24 GiB."""
    folder = project.root / "nvml"
    folder.mkdir()
    (folder / "pynvml.py").write_text(_NVML.format(count=count, driver=driver, capability=capability))
    project.variables |= {"PYTHONPATH": f"{folder}{os.pathsep}{REPOSITORY}", "CUDA_VISIBLE_DEVICES": None}


def fake_npu_smi(project, sample: str) -> Path:
    """Give the project's commands an npu-smi that prints a sample, and give the file that it prints."""
    table = project.root / "npu-smi.txt"
    table.write_text((NPU_SMI_SAMPLES / f"{sample}.txt").read_text())
    project.program("npu-smi", f"cat '{table}'")
    project.variables["ASCEND_RT_VISIBLE_DEVICES"] = None
    return table


def no_devices(project) -> None:
    """Hide whatever devices and Docker engine this machine has."""
    project.variables |= {"CUDA_VISIBLE_DEVICES": "", "ASCEND_RT_VISIBLE_DEVICES": ""}
    no_docker(project)


def no_docker(project) -> None:
    project.variables["DOCKER_HOST"] = f"unix://{project.root}/no-engine"
