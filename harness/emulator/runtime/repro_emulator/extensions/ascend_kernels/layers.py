"""Normalisation, activations and dense products."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernels import activation, norm, refuse

# ND is row-major order. FRACTAL_NZ is tiled, which changes neither a tensor's shape nor its values.
_FORMATS = (2, 29)


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The normalised rows, and the reciprocal of each one's root mean square."""
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    norm.rms_norm(out, x, gamma, epsilon)
    return out, (x.float().square().mean(dim=-1, keepdim=True) + epsilon).rsqrt()


def add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    return (*rms_norm(total, gamma, epsilon), total)


def add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    out, reciprocal, total = add_rms_norm(x1, x2, gamma, epsilon)
    return out if beta is None else out + beta, reciprocal, total


def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    refuse("npu_swiglu", dim=dim not in (-1, x.dim() - 1))
    out = x.new_empty(*x.shape[:-1], x.shape[-1] // 2)
    activation.silu_and_mul(out, x)
    return out


def matmul_add_fp32(x: Tensor, weight: Tensor, total: Tensor) -> None:
    """Adds a weight's gradient to `total`. The worker calls it once, to warm the kernel library up."""
    total += x.float().T @ weight.float()


def transpose_batchmatmul(x: Tensor, weight: Tensor, *, perm_y: tuple[int, ...] = (1, 0, 2)) -> Tensor:
    return torch.bmm(x.float(), weight.float()).permute(*perm_y).contiguous().to(x.dtype)


def format_cast(tensor: Tensor, acl_format: int) -> Tensor:
    refuse("npu_format_cast", **{f"format {acl_format}": acl_format not in _FORMATS})
    return tensor
