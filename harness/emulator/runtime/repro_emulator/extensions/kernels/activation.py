"""Activations. The gated ones take gate and value side by side in the last dimension."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional


def silu_and_mul(out: Tensor, input: Tensor) -> None:
    gate, value = input.float().chunk(2, dim=-1)
    out.copy_(functional.silu(gate) * value)


def gelu_and_mul(out: Tensor, input: Tensor) -> None:
    gate, value = input.float().chunk(2, dim=-1)
    out.copy_(functional.gelu(gate) * value)


def gelu_tanh_and_mul(out: Tensor, input: Tensor) -> None:
    gate, value = input.float().chunk(2, dim=-1)
    out.copy_(functional.gelu(gate, approximate="tanh") * value)


def gelu_tanh(out: Tensor, input: Tensor) -> None:
    out.copy_(functional.gelu(input.float(), approximate="tanh"))
