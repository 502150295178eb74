"""Rotary position embedding."""

from __future__ import annotations

import torch
from torch import Tensor


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
) -> None:
    """Rotates the start of each head in place. A row of the cache is cosines, then sines."""
    rotated = cos_sin_cache.shape[-1]
    turn = torch.complex(*cos_sin_cache[positions].float().chunk(2, dim=-1)).unsqueeze(-2)
    # NeoX pairs the two halves; GPT-J pairs neighbours.
    first = slice(0, rotated // 2) if is_neox else slice(0, rotated, 2)
    second = slice(rotated // 2, rotated) if is_neox else slice(1, rotated, 2)
    for tensor in (query, key):
        if tensor is not None and tensor.numel():
            heads = tensor.view(*positions.shape, -1, head_size)
            turned = torch.complex(heads[..., first].float(), heads[..., second].float()) * turn
            heads[..., first], heads[..., second] = turned.real, turned.imag


def rotary_embedding_out(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    query_out: Tensor,
    key_out: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
) -> None:
    query_out.copy_(query)
    if key is not None and key_out is not None:
        key_out.copy_(key)
    rotary_embedding(positions, query_out, key_out, head_size, cos_sin_cache, is_neox)
