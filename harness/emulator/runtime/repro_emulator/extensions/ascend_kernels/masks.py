"""Attention masks. The kernels here apply the causal one, and first check that it is what was passed."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernels import refuse

# The plugin's least negative mask value. Its exponential is zero.
_HIDING = -9984


def require_causal(kernel: str, mask: Tensor, queries: int, keys: int, *, added: bool = False) -> None:
    """Refuse a mask whose corner does not hide just the keys after each query, the last of which sees all.

    A mask in float16 is added to the scores, as is any for a kernel that says `added`. Others hold 1 to hide.
    """
    corner = mask[:queries, :keys]
    ahead = torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1)
    hidden = corner <= _HIDING if added or mask.dtype == torch.float16 else corner == 1
    causal = corner.shape == ahead.shape and bool(torch.where(ahead, hidden, corner == 0).all())
    refuse(kernel, a_mask_that_is_not_causal=not causal)


def require_triangle(kernel: str, mask: Tensor, length: int) -> None:
    """For a square of fixed size, which the real kernel lays along the diagonal of any longer sequence."""
    side = min(length, mask.shape[-1])
    for square in mask.reshape(-1, *mask.shape[-2:]):
        require_causal(kernel, square, side, side)
