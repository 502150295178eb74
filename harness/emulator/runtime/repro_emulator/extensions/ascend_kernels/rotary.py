"""Rotary position embedding, from a table by position or from each token's cosines and sines."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels import refuse
from ..kernels.rotary import rotary_embedding
from . import shaped
from .layers import like


def rotate_in_place(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox_style: bool
) -> None:
    rotary_embedding(positions.flatten(), query, key, head_size, cos_sin_cache, is_neox_style)


def _by_head(positions: Tensor, query: Tensor, key: Tensor, head_size: int) -> tuple[Tensor, ...]:
    return tuple(like(tensor).view(positions.numel(), -1, head_size) for tensor in (query, key))


@shaped(_by_head)
def rotate_copies(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox: bool
) -> tuple[Tensor, Tensor]:
    """The plugin's own kernel, which returns [token, head, size] and leaves its inputs alone."""
    query, key = (tensor.reshape(positions.numel(), -1, head_size).clone() for tensor in (query, key))
    rotate_in_place(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


@shaped(lambda input: like(input))
def rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """`r1` and `r2` are cosines and sines. It pairs the last dimension's halves, or else neighbours."""
    refuse("npu_rotary_mul", rotary_mode=rotary_mode not in ("half", "interleave"))
    values = input.float()
    if rotary_mode == "half":
        first, second = values.chunk(2, dim=-1)
        turned = torch.cat((-second, first), dim=-1)
    else:
        turned = torch.stack((-values[..., 1::2], values[..., 0::2]), dim=-1).flatten(-2)
    return (values * r1.float() + turned * r2.float()).to(input.dtype)


@shaped(lambda query, key: (query, key))
def apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str = "BSND", rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """In place. The tables have the inputs' layout, so broadcasting serves for each."""
    refuse("npu_apply_rotary_pos_emb", rotary_mode=rotary_mode != "half")
    return query.copy_(rotary_mul(query, cos, sin)), key.copy_(rotary_mul(key, cos, sin))


@shaped(lambda x: like(x))
def interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Pairs neighbours, and returns the first of every pair before the second of any."""
    return rotary_mul(torch.cat((x[..., 0::2], x[..., 1::2]), dim=-1), cos, sin)


@shaped(lambda query, key: (like(query), like(key)))
def mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    mrope_section: Sequence[int] | None,
    rotary_mode: str,
) -> tuple[Tensor, Tensor]:
    """A token may have several positions, such as time, row and column. Each turns one section of a head."""
    table = cos_sin_cache[positions]
    if positions.dim() == 2:
        axes = torch.arange(len(positions)).repeat_interleave(torch.tensor(mrope_section)).repeat(2)
        table = table.gather(0, axes.expand(1, *table.shape[1:]))[0]
    query, key = query.clone(), key.clone()
    rotary_embedding(torch.arange(len(table)), query, key, head_size, table, rotary_mode == "half")
    return query, key
