"""xgrammar's CUDA kernel, whose module runs nvcc as it is imported."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from ..pytorch import device


def fill(module: ModuleType) -> None:
    name = "apply_token_bitmask_inplace_cuda"
    setattr(module, name, device.kernel(f"xgrammar.{name}", apply_token_bitmask))


def apply_token_bitmask(
    logits: Tensor, bitmask: Tensor, indices: Sequence[int] | Tensor | None = None
) -> None:
    """A token whose bit is clear cannot be chosen. With `indices`, other rows are left alone."""
    logits, bitmask = torch.atleast_2d(logits, bitmask)
    bits = (bitmask[..., None] >> torch.arange(32)).flatten(1)[:, : logits.shape[1]] & 1
    for row in range(len(logits)) if indices is None else indices:
        logits[row, : bits.shape[1]].masked_fill_(bits[row] == 0, -torch.inf)
