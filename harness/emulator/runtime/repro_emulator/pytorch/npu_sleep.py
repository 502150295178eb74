"""Sleep mode on the NPU: pools whose blocks vllm-ascend is told of, and may give up and take back."""

from __future__ import annotations

import ctypes
import itertools
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from .. import journal
from ..missing import hollow, provide
from ..vendor.ascend import backend

Handle = tuple[int, int, int, int]
"""A block's device, size and address, and the address again in place of the driver's handle."""

_numbers = itertools.count(-1, -1)


class NPUPluggableAllocator:
    def __init__(self, library: str | None, malloc: str, free: str) -> None:
        """The plugin finds no library of its own in an emulated process."""
        if library is not None:
            journal.lacks(f"the pluggable allocator in {library}")
        self._allocator = self


class MemPool:
    def __init__(self, allocator: NPUPluggableAllocator | None = None) -> None:
        if allocator is None:
            journal.lacks("torch.npu.MemPool without an allocator")
        self.number = next(_numbers)


@contextmanager
def use_mem_pool(pool: MemPool) -> Iterator[None]:
    index = backend.library.current_device()
    route = backend.routes[index][backend.library.current_stream(index)]
    before, route.pool = route.pool, pool.number
    try:
        yield
    finally:
        route.pool = before


def init_module(on_allocation: Callable[[Handle], None], on_release: Callable[[int], Handle]) -> None:
    """A pool keeps its blocks until the process ends, so none is released."""
    backend.announce_blocks_to(
        lambda address, size: on_allocation((backend.library.current_device(), size, address, address))
    )


def python_unmap_and_release(index: int, size: int, address: int, handle: int) -> None:
    """The contents are lost."""
    if address % mmap.PAGESIZE or size % mmap.PAGESIZE:
        ctypes.memset(address, 0, size)
    else:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
    backend.usage[index].reserved -= size


def python_create_and_map(index: int, size: int, address: int, handle: int) -> None:
    if backend.usage[index].reserved + size > backend.capacity.value:
        raise journal.genuine(RuntimeError("aclrtMallocPhysical failed: the NPU is out of memory"))
    backend.usage[index].reserved += size


EXTENSION: dict[str, Callable[..., None]] = {
    "init_module": init_module,
    "python_unmap_and_release": python_unmap_and_release,
    "python_create_and_map": python_create_and_map,
}


def fill_runtime(module: ModuleType) -> None:
    def memcpy(target: int, room: int, source: int, size: int, direction: int) -> int:
        ctypes.memmove(target, source, size)
        return 0

    provide(module, {"memcpy": memcpy})
    hollow(module)
