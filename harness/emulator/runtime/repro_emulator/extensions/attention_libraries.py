"""Attention libraries whose extensions have no schemas. Their Python functions are stood in for instead."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..missing import provide
from ..pytorch import device
from .kernels import flash_attention, refuse, xformers_attention


def patch_flash_attention(module: ModuleType) -> None:
    """The package vllm-flash-attn, before it became a part of vLLM, and a commit's, which is not built."""
    built = any(
        hasattr(getattr(torch.ops, name), "varlen_fwd") for name in ("_vllm_fa2_C", "vllm_flash_attn_c")
    )
    # While it could train, its operator had the same schema, but also returned what a backward pass needs.
    if built and not hasattr(module, "FlashAttnVarlenFunc"):
        return
    for function in (flash_attn_varlen_func, flash_attn_with_kvcache):
        name = function.__name__
        setattr(module, name, device.host_code(f"{module.__name__}.{name}", function))
    if hasattr(module, "get_scheduler_metadata"):  # A plan for sharing out the work, which is optional.
        provide(module, {"get_scheduler_metadata": lambda *args, **kwargs: None})


def patch_xformers(module: ModuleType) -> None:
    name = "memory_efficient_attention_forward"
    setattr(module, name, device.kernel(f"{module.__name__}.{name}", xformers_attention.forward))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    *,
    window_size: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    fa_version: int = 2,
    **options: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    """`options` have the same names in the operator."""
    refuse("FlashAttention", dropout=dropout_p != 0)
    left, right = window_size or (-1, -1)
    out, log_sums, *_ = flash_attention.fwd(
        *(q, k, v),
        out=out,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=block_table,
        softmax_scale=softmax_scale or q.shape[-1] ** -0.5,
        is_causal=causal,
        window_size_left=left,
        window_size_right=right,
        **{name: value for name, value in options.items() if value is not None},
    )
    return (out, log_sums) if return_softmax_lse else out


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
    fa_version: int = 2,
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
