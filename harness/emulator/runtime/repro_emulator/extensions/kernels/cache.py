"""Writes to the paged key-value cache. A slot is `block * block_size + offset`; a negative one is padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from . import refuse


def _scatter(pages: Tensor, tokens: Tensor, slot_mapping: Tensor, kv_cache_dtype: str) -> None:
    """Store `tokens` in `pages`, a view whose first two dimensions are block and offset."""
    refuse("the KV cache", quantisation=kv_cache_dtype != "auto")
    slots = slot_mapping.flatten().long()
    rows = torch.where(slots >= 0)[0]
    block_size = pages.shape[1]
    blocks, offsets = slots[rows] // block_size, slots[rows] % block_size
    pages[blocks, offsets] = tokens[rows].reshape(len(rows), *pages.shape[2:])


def key_pages(key_cache: Tensor) -> Tensor:
    """[block, head, size / x, offset, x] as [block, offset, head, size / x, x]."""
    return key_cache.movedim(3, 1)


def value_pages(value_cache: Tensor) -> Tensor:
    """[block, head, size, offset] as [block, offset, head, size]."""
    return value_cache.movedim(3, 1)


# The scales that follow kv_cache_dtype apply to a quantised cache alone.
def reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: object = None,
    v_scale: object = None,
) -> None:
    _scatter(key_pages(key_cache), key, slot_mapping, kv_cache_dtype)
    _scatter(value_pages(value_cache), value, slot_mapping, kv_cache_dtype)


def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    k_scale: object = None,
    v_scale: object = None,
) -> None:
    _scatter(key_cache, key, slot_mapping, kv_cache_dtype)
    _scatter(value_cache, value, slot_mapping, kv_cache_dtype)


def concat_and_cache_mla(
    latent: Tensor,
    rotary_key: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str,
    scale: object = None,
) -> None:
    _scatter(kv_cache, torch.cat((latent, rotary_key), dim=-1), slot_mapping, kv_cache_dtype)


def _pairs(block_mapping: Tensor | Mapping[int, int | Sequence[int]]) -> list[tuple[int, int]]:
    """(source, target) blocks, from a tensor of rows or, up to vLLM 0.4.2, a dictionary."""
    if not isinstance(block_mapping, Mapping):
        return [(source, target) for source, target in block_mapping.tolist()]
    return [
        (source, target)
        for source, targets in block_mapping.items()
        for target in ([targets] if isinstance(targets, int) else targets)
    ]


def swap_blocks(source: Tensor, target: Tensor, block_mapping: Tensor | Mapping[int, int]) -> None:
    for old, new in _pairs(block_mapping):
        target[new] = source[old]


def copy_blocks(
    key_caches: Sequence[Tensor],
    value_caches: Sequence[Tensor],
    block_mapping: Tensor | Mapping[int, Sequence[int]],
) -> None:
    for layer in (*key_caches, *value_caches):
        for old, new in _pairs(block_mapping):
            layer[new] = layer[old]


def view_from_device(pinned: Tensor) -> Tensor:
    """Unified addressing: another tensor over the same memory."""
    return pinned.detach()
