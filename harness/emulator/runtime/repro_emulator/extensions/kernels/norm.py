"""Root-mean-square normalisation."""

from __future__ import annotations

from torch import Tensor


def rms_norm(out: Tensor, input: Tensor, weight: Tensor | None, epsilon: float) -> None:
    values = input.float()
    mean_square = values.square().mean(dim=-1, keepdim=True)
    out.copy_(values / (mean_square + epsilon).sqrt() * (1.0 if weight is None else weight.float()))


def fused_add_rms_norm(input: Tensor, residual: Tensor, weight: Tensor | None, epsilon: float) -> None:
    """Leaves the sum in `residual` and its normalised form in `input`."""
    residual += input
    rms_norm(input, residual, weight, epsilon)
