"""torch_npu without CANN: the `npu` device type and its queries. None of its kernels is here."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch
import torch.distributed as dist

from .. import journal
from ..device import MEMORY_BYTES, VisibleDevices
from ..missing import Partial, hollow
from ..pytorch import collectives, operators, placement, streams
from ..pytorch.memory import Memory
from . import NAME, SOC_VERSION

memory = Memory()


def patch_torch(module: ModuleType) -> None:
    """Do what the real torch_npu does when PyTorch loads it as a backend."""
    journal.stand_in("torch_npu (device queries, streams)")
    torch.utils.rename_privateuse1_backend("npu")
    npu = sys.modules["torch_npu.npu"] = _device_module()
    torch._register_device_module("npu", npu)
    placement.install("npu")
    operators.install("PrivateUse1")
    collectives.install("hccl")
    dist.is_hccl_available = lambda: True


def fill(module: ModuleType) -> None:
    vars(module)["npu"] = torch.npu
    hollow(module)


def fill_atb(module: ModuleType) -> None:
    # Registering the ATB kernels computes nothing. Calling one is what fails.
    vars(module)["_register_atb_extensions"] = lambda: None
    hollow(module)


def _device_module() -> ModuleType:
    devices = VisibleDevices("ASCEND_RT_VISIBLE_DEVICES")
    npu = ModuleType("torch_npu.npu")
    npu.__spec__, npu.__path__ = ModuleSpec(npu.__name__, None, is_package=True), []
    vars(npu).update(
        memory.functions(),
        **streams.members(),
        is_available=devices.available,
        is_initialized=lambda: True,
        device_count=devices.count,
        current_device=devices.current,
        set_device=devices.select,
        get_device_name=lambda device=None: NAME,
        get_device_properties=lambda device=None: Partial(
            "NPU device properties", name=NAME, total_memory=MEMORY_BYTES
        ),
        get_soc_version=lambda: SOC_VERSION,
        # Random numbers come from the host's generator, which torch.manual_seed seeds before it calls these.
        manual_seed_all=lambda seed: None,
        _is_in_bad_fork=lambda: False,
    )
    hollow(npu)
    return npu
