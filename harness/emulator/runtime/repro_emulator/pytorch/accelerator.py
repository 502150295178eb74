"""torch.accelerator, the device-neutral face that PyTorch has had since 2.6."""

from __future__ import annotations

from typing import Any

import torch

from ..missing import missing

# Each function of torch.accelerator, and the one of the device's own module that answers for it.
_FUNCTIONS = {
    "current_device_index": "current_device",
    "set_device_index": "set_device",
    "get_memory_info": "mem_get_info",
    "empty_host_cache": "empty_cache",
    "current_stream": "current_stream",
    "set_stream": "set_stream",
    "synchronize": "synchronize",
    "empty_cache": "empty_cache",
    "memory_stats": "memory_stats",
    "memory_allocated": "memory_allocated",
    "memory_reserved": "memory_reserved",
    "max_memory_allocated": "max_memory_allocated",
    "max_memory_reserved": "max_memory_reserved",
    "reset_peak_memory_stats": "reset_peak_memory_stats",
}
_BINDINGS = "_accelerator_"
# These bindings need no driver, and stay real.
_ON_THE_HOST = ("getAccelerator", "getAllocatorSettings", "setAllocatorSettings", "hooks_")


def install(device_module: Any) -> None:
    """Send torch.accelerator to `device_module`, such as a torch.cuda that already has its stand-ins."""
    if not hasattr(torch, "accelerator"):
        return

    def forward(name: str) -> Any:
        # Dynamo keeps tables of functions by identity, so no two names may share one.
        return lambda *args, **kwargs: getattr(device_module, name)(*args, **kwargs)

    for owner in (torch.accelerator, getattr(torch.accelerator, "memory", None)):
        for name, target in _FUNCTIONS.items():
            if hasattr(owner, name):
                setattr(owner, name, forward(target))

    def exchange_device(index: int) -> int:
        previous: int = device_module.current_device()
        device_module.set_device(index)
        return previous

    bindings = {
        "deviceCount": forward("device_count"),
        "getDeviceIndex": forward("current_device"),
        "setDeviceIndex": forward("set_device"),
        "exchangeDevice": exchange_device,
        "maybeExchangeDevice": lambda index: exchange_device(index),
    }
    for name in [name for name in vars(torch._C) if name.startswith(_BINDINGS)]:
        if not (short := name.removeprefix(_BINDINGS)).startswith(_ON_THE_HOST):
            setattr(torch._C, name, bindings.get(short, missing(f"torch._C.{name}")))
    torch.Stream, torch.Event = device_module.Stream, device_module.Event
