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


def gelu_quick(out: Tensor, input: Tensor) -> None:
    out.copy_(input.float() * (1.702 * input.float()).sigmoid())


def relu_squared(out: Tensor, input: Tensor) -> None:
    out.copy_(input.float().relu().square())


def mul_and_silu(out: Tensor, input: Tensor) -> None:
    value, gate = input.float().chunk(2, dim=-1)
    out.copy_(functional.silu(gate) * value)


def clamped(gate: Tensor, value: Tensor, limit: float, alpha: float, beta: float) -> Tensor:
    gate = gate.float().clamp(max=limit)
    return gate * (alpha * gate).sigmoid() * (value.float().clamp(-limit, limit) + beta)


def silu_and_mul_with_clamp(
    out: Tensor, input: Tensor, limit: float, alpha: float = 1.0, beta: float = 0.0
) -> None:
    gate, value = input.chunk(2, dim=-1)
    out.copy_(clamped(gate, value, limit, alpha, beta))


def swigluoai_and_mul(out: Tensor, input: Tensor, alpha: float, limit: float) -> None:
    """gpt-oss has gate and value in turns."""
    out.copy_(clamped(input[..., ::2], input[..., 1::2], limit, alpha, 1.0))
