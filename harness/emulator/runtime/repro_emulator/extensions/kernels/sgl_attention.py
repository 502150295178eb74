"""FlashAttention 3, as SGLang's kernel packages offer it in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import flash_attention, refuse

__all__ = ["flash_attn_varlen_func", "flash_attn_with_kvcache", "get_scheduler_metadata"]

# What follows the caches, in order.
_PLACES = (
    "k v qv rotary_cos rotary_sin cache_seqlens cache_batch_idx cache_leftpad page_table cu_seqlens_q "
    "cu_seqlens_k_new max_seqlen_q rotary_seqlens q_descale k_descale v_descale softmax_scale causal "
    "window_size attention_chunk softcap rotary_interleaved scheduler_metadata num_splits pack_gqa"
)
_SCHEDULING = ("num_splits", "pack_gqa", "sm_margin", "scheduler_metadata", "rotary_interleaved")


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
    **others: object,
) -> Any:
    used = {name: isinstance(value, Tensor) or bool(value) for name, value in others.items()}
    refuse("FlashAttention", **(used | dict.fromkeys(_SCHEDULING, False)))
    size = q.shape[-1] + (0 if qv is None else qv.shape[-1])
    results = flash_attention.fwd(
        *(q, k, v),
        out=out,
        softmax_scale=size**-0.5 if softmax_scale is None else softmax_scale,
        is_causal=causal,
        window_size_left=window_size[0],
        window_size_right=window_size[1],
        softcap=softcap,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        seqused_k=seqused_k,
        page_table=page_table,
        q_v=qv,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
    )
    return tuple(results) if return_softmax_lse else results[0]


def flash_attn_with_kvcache(q: Tensor, k_cache: Tensor, v_cache: Tensor, *args: Any, **named: Any) -> Any:
    """`cu_seqlens_k_new` is about keys to append, which are refused."""
    named |= dict(zip(_PLACES.split(), args))
    new_keys, _, _ = (named.pop(name, None) for name in ("k", "v", "cu_seqlens_k_new"))
    refuse("FlashAttention", keys_to_append=new_keys is not None)
    if isinstance(lengths := named.pop("cache_seqlens", None), int):
        lengths = torch.full((len(q),), lengths, device=q.device)
    return flash_attn_varlen_func(q, k_cache, v_cache, seqused_k=lengths, **named)


def get_scheduler_metadata(*, batch_size: int, cache_seqlens: Tensor, **sizes: object) -> Tensor:
    return flash_attention.get_scheduler_metadata(batch_size, cache_seqlens)
