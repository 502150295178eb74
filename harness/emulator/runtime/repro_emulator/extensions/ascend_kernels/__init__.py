"""The compiled operators of torch_npu and vllm-ascend, written in plain PyTorch for host tensors.

Parameters have the names in the operators' schemas. A kernel that returns tensors has a shape function too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

SHAPE_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def shaped(allocate: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    """Give a kernel its shape function, which takes any of the same arguments and makes empty results.

    It must not read values, nor call `len` on a tensor, which would fix a size that Dynamo leaves open.
    """

    def note(kernel: Kernel) -> Kernel:
        SHAPE_FUNCTIONS[kernel] = allocate
        return kernel

    return note
