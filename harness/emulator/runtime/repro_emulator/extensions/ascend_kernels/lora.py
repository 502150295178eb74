"""LoRA's two products. Weights are [adapter, output, input], and a token whose adapter is -1 has none.

A "bgmv" kernel is told each token's adapter, and an "sgmv" kernel each sequence's.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from . import shaped


def _products(x: Tensor, weight: Tensor, indices: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows of each adapter, and their products with it."""
    indices = indices[: len(x)]
    for adapter in indices[indices >= 0].unique().tolist():
        rows = torch.where(indices == adapter)[0]
        yield rows, x[rows].float() @ weight[adapter].flatten(0, -2).float().T


def bgmv_shrink(x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, scale: float) -> None:
    for rows, product in _products(x, weight, indices):
        y[rows] = (scale * product).to(y.dtype)


@shaped(lambda y: y)
def bgmv_expand(
    x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, slice_offset: int, slice_size: int
) -> Tensor:
    part = y[:, slice_offset : slice_offset + slice_size]
    for rows, product in _products(x, weight, indices):
        part[rows] = (part[rows] + product).to(y.dtype)
    return y


def _by_token(lora_indices: Tensor, seq_len: Tensor) -> Tensor:
    return lora_indices[: len(seq_len)].repeat_interleave(seq_len)


def sgmv_shrink(
    x: Tensor, weight: Tensor, lora_indices: Tensor, seq_len: Tensor, y: Tensor, scale: float
) -> None:
    bgmv_shrink(x, weight, _by_token(lora_indices, seq_len), y, scale)


@shaped(lambda y: y)
def sgmv_expand(
    x: Tensor,
    weight: Tensor,
    lora_indices: Tensor,
    seq_len: Tensor,
    y: Tensor,
    slice_offset: int,
    slice_size: int,
) -> Tensor:
    return bgmv_expand(x, weight, _by_token(lora_indices, seq_len), y, slice_offset, slice_size)
