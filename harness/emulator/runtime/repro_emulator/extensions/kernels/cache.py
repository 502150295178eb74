"""Writes to the paged key-value cache. A slot is `block * block_size + offset`; a negative one is padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...pytorch.device import HostTensor
from . import refuse

_FP8 = {"fp8": "float8_e4m3fn", "fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}


def stored_type(pages: Tensor, kv_cache_dtype: str) -> torch.dtype:
    """An fp8 cache may be allocated as bytes."""
    plain = ("auto", "float16", "bfloat16")
    refuse("the KV cache", **{f"the type {kv_cache_dtype}": kv_cache_dtype not in (*plain, *_FP8)})
    return pages.dtype if kv_cache_dtype in plain else getattr(torch, _FP8[kv_cache_dtype])


def _scatter(
    pages: Tensor, tokens: Tensor, slot_mapping: Tensor, kv_cache_dtype: str, scale: Tensor | float
) -> None:
    """Store `tokens` in `pages`, a view whose first two dimensions are block and offset."""
    slots = slot_mapping.flatten().long()
    rows = torch.where(slots >= 0)[0]
    blocks, offsets, tokens = slots[rows] // pages.shape[1], slots[rows] % pages.shape[1], tokens[rows]
    if (dtype := stored_type(pages, kv_cache_dtype)).itemsize == 1:
        refuse("the KV cache", a_scale_for_each_head=torch.as_tensor(scale).numel() != 1)
        largest = torch.finfo(dtype).max
        tokens = (tokens.float() / scale).clamp(-largest, largest).to(dtype).view(torch.uint8)
        pages = pages.view(torch.uint8)
    pages[blocks, offsets] = tokens.reshape(len(rows), *pages.shape[2:])


def key_pages(key_cache: Tensor) -> Tensor:
    """[block, head, size / x, offset, x] as [block, offset, head, size / x, x]."""
    return key_cache.movedim(3, 1)


def value_pages(value_cache: Tensor) -> Tensor:
    """[block, head, size, offset] as [block, offset, head, size]."""
    return value_cache.movedim(3, 1)


def reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: HostTensor | float = 1.0,
    v_scale: HostTensor | float | None = None,
) -> None:
    """Early releases have one scale for both."""
    scales = k_scale, k_scale if v_scale is None else v_scale
    caches = key_pages(key_cache), value_pages(value_cache)
    reshape_and_cache_flash(key, value, *caches, slot_mapping, kv_cache_dtype, *scales)


def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: HostTensor | float = 1.0,
    v_scale: HostTensor | float = 1.0,
) -> None:
    """The scales are read for an fp8 cache alone."""
    _scatter(key_cache, key, slot_mapping, kv_cache_dtype, k_scale)
    _scatter(value_cache, value, slot_mapping, kv_cache_dtype, v_scale)


def concat_and_cache_mla(
    kv_c: Tensor,
    k_pe: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    scale: HostTensor | float = 1.0,
) -> None:
    _scatter(kv_cache, torch.cat((kv_c, k_pe), dim=-1), slot_mapping, kv_cache_dtype, scale)


def join_query_and_cache_mla(
    ql_nope: Tensor,
    q_pe: Tensor,
    kv_c_normed: Tensor,
    k_pe: Tensor,
    mqa_q: Tensor,
    k_cache: Tensor,
    slot_mapping: Tensor,
    cache_block_size: int,
) -> None:
    refuse("the KV cache", another_block_size=cache_block_size != k_cache.shape[1])
    mqa_q.copy_(torch.cat((ql_nope, q_pe), dim=-1))
    concat_and_cache_mla(kv_c_normed, k_pe, k_cache, slot_mapping, "auto")


def join_key_and_cache_mla(
    q: Tensor,
    k_nope: Tensor,
    k_pe: Tensor,
    kv_c_normed: Tensor,
    k_out: Tensor,
    k_cache: Tensor,
    slot_mapping: Tensor,
    cache_block_size: int,
) -> None:
    """`q` is there to be rotated, for which this takes no positions."""
    refuse("the KV cache", another_block_size=cache_block_size != k_cache.shape[1])
    k_out.copy_(torch.cat((k_nope, k_pe[:, None].expand(-1, k_nope.shape[1], -1)), dim=-1))
    concat_and_cache_mla(kv_c_normed, k_pe, k_cache, slot_mapping, "auto")


def _pairs(block_mapping: Tensor | Mapping[int, Sequence[int]]) -> list[tuple[int, int]]:
    """(source, target) blocks, from a tensor of rows or, up to vLLM 0.4.2, a dictionary."""
    if not isinstance(block_mapping, Mapping):
        return [(source, target) for source, target in block_mapping.tolist()]
    return [(source, target) for source, targets in block_mapping.items() for target in targets]


def copy_blocks(
    key_caches: Sequence[Tensor],
    value_caches: Sequence[Tensor],
    block_mapping: Tensor | Mapping[int, Sequence[int]],
) -> None:
    for layer in (*key_caches, *value_caches):
        for old, new in _pairs(block_mapping):
            layer[new] = layer[old]
