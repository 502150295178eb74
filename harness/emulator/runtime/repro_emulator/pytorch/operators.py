"""PyTorch operators that work on the device but not, or not alike, on the host."""

from __future__ import annotations

import functools
from typing import Any

import torch

_ENGINE_NAMESPACES = ("vllm", "sglang")


def install(dispatch_key: str) -> None:
    _dispatch_engine_operators_to_host(dispatch_key)
    _multiply_in_single_precision()


def _dispatch_engine_operators_to_host(device_key: str) -> None:
    """Engines register their Python operators for the device's dispatch key alone."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        if library.ns in _ENGINE_NAMESPACES and dispatch_key == device_key:
            dispatch_key = "CPU"
        return register(library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl


def _multiply_in_single_precision() -> None:
    """Devices accumulate 16-bit products in 32 bits. On the host they are very slow, or absent."""
    multiply = torch.nn.functional.linear

    @functools.wraps(multiply)
    def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if input.dtype != weight.dtype or input.dtype not in (torch.float16, torch.bfloat16):
            return multiply(input, weight, bias)
        return multiply(input.float(), weight.float(), None if bias is None else bias.float()).to(input.dtype)

    torch.nn.functional.linear = linear
