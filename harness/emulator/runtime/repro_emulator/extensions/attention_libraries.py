"""Attention libraries whose extensions have no schemas. Their Python functions are stood in for instead."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from ..pytorch import device
from .kernels import flash_attention, refuse, xformers_attention


def patch_flash_attention(module: ModuleType) -> None:
    """The package vllm-flash-attn, before it became a part of vLLM."""
    for function in (flash_attn_varlen_func, flash_attn_with_kvcache):
        name = function.__name__
        setattr(module, name, device.host_code(f"{module.__name__}.{name}", function))


def patch_xformers(module: ModuleType) -> None:
    name = "memory_efficient_attention_forward"
    setattr(module, name, device.kernel(f"{module.__name__}.{name}", xformers_attention.forward))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    *,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    refuse("FlashAttention 2", dropout=dropout_p != 0)
    return flash_attention.fwd(
        *(q, k, v),
        out=out,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=block_table,
        alibi_slopes=alibi_slopes,
        softmax_scale=softmax_scale or q.shape[-1] ** -0.5,
        is_causal=causal,
        window_size_left=window_size[0],
        window_size_right=window_size[1],
        softcap=softcap,
    )[0]


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    cache_seqlens: Tensor,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    left, right = window_size
    scale = softmax_scale or q.shape[-1] ** -0.5
    return flash_attention.fwd_kvcache(
        q,
        k_cache,
        v_cache,
        cache_seqlens,
        block_table,
        alibi_slopes,
        out,
        scale,
        causal,
        left,
        right,
        softcap,
    )[0]
