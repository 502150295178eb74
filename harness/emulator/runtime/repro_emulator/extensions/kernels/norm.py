"""Root-mean-square normalisation."""

from __future__ import annotations

from torch import Tensor


def rms_norm(out: Tensor, x: Tensor, weight: Tensor | None, epsilon: float) -> None:
    values = x.float()
    mean_square = values.square().mean(dim=-1, keepdim=True)
    out.copy_(values / (mean_square + epsilon).sqrt() * (1.0 if weight is None else weight.float()))


def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor | None, epsilon: float) -> None:
    """Leaves the sum in `residual` and its normalised form in `x`."""
    residual += x
    rms_norm(x, residual, weight, epsilon)
