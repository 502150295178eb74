"""The paged cache, which is [block, offset, head, size]."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from ...pytorch.device import HostTensor
from ..kernels import refuse
from ..kernels.attention import gather
from . import shaped
from .layers import rms_norm
from .rotary import interleave_rope


def reshape_and_cache_siso(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    """Stores each token at `block * block_size + offset`. A negative slot is padding."""
    refuse("the KV cache", quantisation=key.dtype != key_cache.dtype, tiling=key_cache.dim() != 4)
    slots = slot_indices[: len(key)].long()
    used, block_size = slots >= 0, key_cache.shape[1]
    key_cache[slots[used] // block_size, slots[used] % block_size] = key[used].view(-1, *key_cache.shape[2:])


def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    reshape_and_cache_siso(key, key_cache, slot_indices)
    reshape_and_cache_siso(value, value_cache, slot_indices)


def scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    cache_mode: str = "Norm",
) -> None:
    refuse("npu_scatter_pa_kv_cache", cache_mode=cache_mode != "Norm")
    reshape_and_cache(key, value, key_cache, value_cache, slot_mapping)


def _caches_and_parts(kv: Tensor, gamma: Tensor, k_cache: Tensor, ckv_cache: Tensor) -> tuple[Tensor, ...]:
    sizes = kv.shape[-1] - gamma.shape[0], gamma.shape[0]
    return k_cache, ckv_cache, *(kv.new_empty((*kv.shape[:-1], size)) for size in sizes)


@shaped(_caches_and_parts)
def kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Normalises each token's latent and rotates the rest. Returns both caches, then what was stored."""
    refuse("npu_kv_rmsnorm_rope_cache", cache_mode=cache_mode not in ("PA", "PA_BNSD"))
    latent = rms_norm(kv[..., : len(gamma)], gamma, epsilon)[0]
    rotated = interleave_rope(kv[..., len(gamma) :], cos, sin)
    reshape_and_cache(rotated.flatten(0, 2), latent.flatten(0, 2), k_cache, ckv_cache, index.flatten())
    if not is_output_kv:
        # The real ones are left unwritten, so no right answer may come of reading them.
        rotated, latent = torch.full_like(rotated, torch.nan), torch.full_like(latent, torch.nan)
    return k_cache, ckv_cache, rotated, latent


def paged_cache_load(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: HostTensor,
    seq_starts: Tensor | None,
    key: Tensor,
    value: Tensor,
) -> None:
    """Copies a run of each sequence's tokens out of the cache, one run after another."""
    filled = 0
    for row, length in enumerate(context_lens.tolist()):
        start = 0 if seq_starts is None or not length else int(seq_starts[row])
        refuse("npu_paged_cache_load", a_start_within_a_block=start % key_cache.shape[1] != 0)
        for out, pages in ((key, key_cache), (value, value_cache)):
            out[filled : filled + length] = gather(pages, block_table[row], start + length)[start:]
        filled += length


def gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    seq_offset: Tensor | None,
) -> None:
    paged_cache_load(key_cache, value_cache, block_tables, seq_lens, seq_offset, key, value)


def swap_blocks(x: HostTensor, y: HostTensor, z: HostTensor) -> None:
    """Copies blocks of `x` to `y`. Each row of `z` has a block's number in both."""
    y[z[:, 1]] = x[z[:, 0]]


def swap_blocks_batch(x: HostTensor, y: HostTensor, z: HostTensor, direction: int) -> None:
    """Copies from the addresses `x` to the addresses `y`, of `z` bytes each."""
    for source, target, size in zip(x.tolist(), y.tolist(), z.tolist()):
        ctypes.memmove(target, source, size)
