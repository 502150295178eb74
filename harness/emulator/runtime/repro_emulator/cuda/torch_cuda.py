"""torch.cuda without a driver."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import NoReturn

import torch

from .. import journal
from ..device import MEMORY_BYTES, VisibleDevices
from ..missing import Partial, missing
from ..pytorch import accelerator, collectives, operators, placement, streams
from ..pytorch.memory import Memory
from . import CAPABILITY, NAME

_PROPERTIES = Partial(
    "CUDA device properties",
    name=NAME,
    major=CAPABILITY[0],
    minor=CAPABILITY[1],
    total_memory=MEMORY_BYTES,
    multi_processor_count=1,
    is_integrated=False,
    gcnArchName=NAME,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    warp_size=32,
)


def patch(module: ModuleType) -> None:
    journal.stand_in("torch.cuda (device queries, streams)")
    devices = VisibleDevices("CUDA_VISIBLE_DEVICES")

    def exchange_device(index: int) -> int:
        previous = devices.current()
        devices.select(index)
        return previous

    vars(torch.cuda).update(
        Memory().functions(),
        **streams.members(),
        is_available=lambda: devices.available(),
        device_count=lambda: devices.count(),
        current_device=lambda: devices.current(),
        set_device=lambda device: devices.select(device),
        get_device_properties=lambda device=None: _PROPERTIES,
        is_bf16_supported=lambda including_emulation=True: True,
        can_device_access_peer=lambda device, peer_device: False,
        init=lambda: None,
        CUDAGraph=missing("CUDA graphs"),
        graph=missing("CUDA graphs"),
        graph_pool_handle=missing("CUDA graphs"),
        _exchange_device=exchange_device,
        _maybe_exchange_device=lambda index: exchange_device(index),
        _lazy_init=_reached_the_driver,
    )
    # The submodules hold their own reference, and engines call these through both.
    for submodule in (torch.cuda.memory, torch.cuda.random):
        submodule._lazy_init = _reached_the_driver
    accelerator.install(torch.cuda)
    placement.install("cuda")
    operators.install("CUDA")
    collectives.install("nccl")


def _reached_the_driver() -> NoReturn:
    """PyTorch calls this before any use of a GPU, so it catches whatever has no stand-in."""
    caller = sys._getframe(1)
    journal.lacks(f"the CUDA call in {caller.f_globals.get('__name__')}.{caller.f_code.co_name}")
