"""The module `torch.npu`, and the part of `torch.accelerator` that would ask torch_npu's allocator."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar

import torch

from .. import journal, profile
from ..missing import Partial, checked, hollow
from ..vendor.ascend import backend
from . import npu, npu_graphs, npu_sleep
from .npu_graphs import index_of

Member = TypeVar("Member", bound=Callable[..., Any])

_FROM_GRAPHS = (
    "Event ExternalEvent NPUGraph Stream StreamContext current_stream default_stream empty_cache graph "
    "graph_pool_handle graph_task_group_begin graph_task_group_end graph_task_update_begin "
    "graph_task_update_end is_current_stream_capturing set_stream"
)
_PARTS = ("graphs", "memory", "random", "streams", "utils")
_members: dict[str, Any] = {name: getattr(npu_graphs, name) for name in _FROM_GRAPHS.split()}
_members |= {name: getattr(npu_sleep, name) for name in ("MemPool", "NPUPluggableAllocator", "use_mem_pool")}
_initialised_in: int | None = None


def _member(value: Member) -> Member:
    _members[value.__name__] = value
    return value


def build() -> ModuleType:
    module = ModuleType("torch_npu.npu")
    module.__spec__, module.__path__ = ModuleSpec(module.__name__, None, is_package=True), []
    vars(module).update(
        {
            name: checked(value) if isinstance(value, FunctionType) else value
            for name, value in _members.items()
        },
        # Its settings choose how tensors are laid out, which changes no answer.
        config=Partial("torch.npu.config"),
        _utils=Partial("torch.npu._utils", _get_device_index=lambda device, optional=False: index_of(device)),
        Scheduling=None,  # Inductor probes for it.
        **dict.fromkeys(_PARTS, module),
    )
    hollow(module)
    for name in (
        module.__name__,
        *(f"{owner}.npu.{part}" for owner in ("torch", "torch_npu") for part in _PARTS),
    ):
        sys.modules[name] = module
    for name, function in _ACCELERATOR.items():
        if hasattr(torch._C, f"_accelerator_{name}"):
            setattr(torch._C, f"_accelerator_{name}", checked(function))
    return module


# Devices


@_member
def _lazy_init() -> None:
    global _initialised_in
    if _is_in_bad_fork():
        raise RuntimeError(
            "Cannot re-initialize NPU in forked subprocess. "
            "To use NPU with multiprocessing, you must use the 'spawn' start method"
        )
    if not device_count():
        raise RuntimeError("NPU function error: aclrtSetDevice, error code is 107001. Invalid device ID.")
    _initialised_in = os.getpid()


_members["init"] = _lazy_init


@_member
def _is_in_bad_fork() -> bool:
    return _initialised_in not in (None, os.getpid())


@_member
def is_initialized() -> bool:
    return _initialised_in == os.getpid()


@_member
def device_count() -> int:
    return len(backend.visible_devices())


@_member
def is_available() -> bool:
    return device_count() > 0


@_member
def current_device() -> int:
    return index_of(None)


@_member
def set_device(device: Any) -> None:
    _lazy_init()
    if (index := index_of(device)) >= device_count():
        raise RuntimeError("NPU function error: aclrtSetDevice, error code is 107001. Invalid device ID.")
    backend.library.select_device(index)


@_member
@checked
class device:
    def __init__(self, device: Any) -> None:
        self.idx = index_of(device)

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


@_member
def stream(stream: Any) -> Any:
    return npu_graphs.StreamContext(stream)


@_member
def synchronize(device: Any = None) -> None:
    index = index_of(device)
    for number, route in enumerate(backend.routes[index]):
        if route.recording:
            npu_graphs.stream_at(index, number).synchronize()


@_member
def get_device_name(device_name: Any = None) -> str:
    return profile.current().name


@_member
def get_device_properties(device_name: Any = None) -> Any:
    current = profile.current()
    return Partial(
        "torch.npu.get_device_properties()",
        name=current.name,
        total_memory=current.memory_bytes,
        cube_core_num=current.processors,
        vector_core_num=2 * current.processors,
        uuid=profile.uuid(backend.visible_devices()[index_of(device_name)]),
    )


@_member
def get_soc_version() -> int:
    return profile.current().soc_version


@_member
def is_bf16_supported() -> bool:
    return True


@_member
def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


@_member
def set_compile_mode(jit_compile: bool = False) -> None:
    """It chooses when CANN builds its kernels, which changes no answer."""


# Memory


class _Statistics(dict[str, int]):
    def __missing__(self, name: str) -> NoReturn:
        journal.lacks(f"the NPU allocator's statistic {name}")

    def get(self, name: str, default: Any = None) -> Any:
        """A real device has them all, so the default would be a wrong answer."""
        return self[name]


@_member
def mem_get_info(device: Any = None) -> tuple[int, int]:
    return backend.capacity.value - memory_reserved(device), backend.capacity.value


@_member
def memory_stats(device: Any = None) -> dict[str, int]:
    used = backend.usage[index_of(device)]
    return _Statistics(
        (f"{kind}_bytes.all.{moment}", getattr(used, prefix + counter))
        for kind, counter in (("allocated", "allocated"), ("active", "allocated"), ("reserved", "reserved"))
        for moment, prefix in (("current", ""), ("peak", "peak_"))
    )


@_member
def memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


@_member
def max_memory_allocated(device: Any = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


@_member
def memory_reserved(device: Any = None) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


@_member
def max_memory_reserved(device: Any = None) -> int:
    return memory_stats(device)["reserved_bytes.all.peak"]


@_member
def reset_peak_memory_stats(device: Any = None) -> None:
    used = backend.usage[index_of(device)]
    used.peak_allocated, used.peak_reserved = used.allocated, used.reserved


_members["reset_max_memory_allocated"] = reset_peak_memory_stats
_ACCELERATOR: dict[str, Callable[..., Any]] = {
    "isAllocatorInitialized": is_initialized,
    "emptyCache": npu_graphs.empty_cache,
    "getDeviceStats": memory_stats,
    "getMemoryInfo": mem_get_info,
    "resetPeakStats": reset_peak_memory_stats,
    "resetAccumulatedStats": lambda device: None,  # None are kept.
}


# Random numbers


@_member
def manual_seed(seed: int) -> None:
    npu.default_generator(current_device()).manual_seed(int(seed))


@_member
def manual_seed_all(seed: int) -> None:
    for index in range(profile.installed_count()):
        npu.default_generator(index).manual_seed(int(seed))


@_member
def seed_all() -> None:
    manual_seed_all(secrets.randbits(63))


@_member
def initial_seed() -> int:
    return int(npu.default_generator(current_device()).initial_seed())


@_member
def get_rng_state(device: Any = None) -> torch.Tensor:
    return npu.default_generator(index_of(device)).get_state()


@_member
def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    npu.default_generator(index_of(device)).set_state(new_state)
