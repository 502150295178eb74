"""Attention libraries whose extensions have no schemas. Their Python functions are stood in for instead."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any, get_args

import torch
from torch import Tensor

from ..missing import provide
from ..pytorch import device
from .kernels import flash_attention, refuse, xformers_attention

_DESCALES = ("q_descale", "k_descale", "v_descale")
_AS_IN_VERSION_3 = (
    *("cu_seqlens_q", "cu_seqlens_k", "seqused_k", "max_seqlen_q", "max_seqlen_k", "page_table"),
    *("num_splits", "pack_gqa", *_DESCALES),
)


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


def patch_flash_attention_4(module: ModuleType) -> None:
    """It is compiled from CuTe on first use. Its releases differ in how many further results they give."""
    further = max(0, len(get_args(module._flash_attn_fwd.__annotations__.get("return"))) - 2)
    forward = device.host_code(f"{module.__name__}._flash_attn_fwd", flash_attention_4)

    def call(*args: Any, compile_only: bool = False, **options: Any) -> tuple[Any, ...]:
        return (*((None, None) if compile_only else forward(*args, **options)), *[None] * further)

    vars(module)["_flash_attn_fwd"] = call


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


def flash_attention_4(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    softcap: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """What it shares with FlashAttention 3."""
    shared = {name: options.pop(name) for name in _AS_IN_VERSION_3 if name in options}
    used = {name: isinstance(value, Tensor) or bool(value) for name, value in options.items()}
    refuse("FlashAttention 4", **used)
    sequences = len(q) if shared.get("cu_seqlens_q") is None else len(shared["cu_seqlens_q"]) - 1
    for name in (name for name in _DESCALES if shared.get(name) is not None):
        shared[name] = shared[name].expand(sequences, k.shape[-2])
    out, log_sums, *_ = flash_attention.fwd(
        *(q, k, v),
        out=out,
        softmax_scale=softmax_scale or q.shape[-1] ** -0.5,
        is_causal=causal,
        window_size_left=-1 if window_size_left is None else window_size_left,
        window_size_right=-1 if window_size_right is None else window_size_right,
        softcap=softcap or 0.0,
        **shared,
    )
    return out, log_sums if return_lse else None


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
