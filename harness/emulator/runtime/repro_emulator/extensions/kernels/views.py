"""Operators that launch nothing: each gives a device tensor over memory that it does not own."""

from __future__ import annotations

import torch

from ...pytorch.device import HostTensor, on_host


def weak_ref_tensor(input: HostTensor) -> torch.Tensor:
    """Engines keep these of a graph's results, so that the memory can serve the next graph."""
    with on_host():
        device = torch.device("cuda", torch.cuda.current_device()) if input.is_cpu else input.device
        storage = input.untyped_storage()
        borrowed = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device, storage.nbytes())
        empty = input.new_empty(0, device=device)
        return empty.set_(borrowed, input.storage_offset(), input.shape, input.stride())


def get_cuda_view_from_cpu_tensor(cpu_tensor: HostTensor) -> torch.Tensor:
    """A device addresses pinned memory as its own."""
    return weak_ref_tensor(cpu_tensor)
