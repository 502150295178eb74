"""The two entry points of FlashAttention that vLLM uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import refuse
from .attention import attend, gather

# These choose how the real kernel schedules its work, or apply only to the 8-bit inputs refused below.
_WITHOUT_EFFECT = frozenset(
    {"deterministic", "fa_version", "num_splits", "scheduler_metadata", "q_descale", "k_descale", "v_descale"}
)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
    **options: object,
) -> Tensor | tuple[Tensor, Tensor]:
    """Sequences packed end to end. Keys are packed too, or paged when there is a block table."""
    unknown = {name: value is not None and value is not False for name, value in options.items()}
    refuse(
        "FlashAttention",
        types_other_than_16_bit=any(x.dtype not in (torch.float16, torch.bfloat16) for x in (q, k, v)),
        **{name: used for name, used in unknown.items() if name not in _WITHOUT_EFFECT},
    )
    if out is None:
        out = q.new_zeros(*q.shape[:2], v.shape[-1])
    log_sums = torch.zeros(q.shape[1], q.shape[0], dtype=torch.float32)
    query_starts = cu_seqlens_q.tolist()
    key_starts = [] if cu_seqlens_k is None else cu_seqlens_k.tolist()
    for row in range(len(query_starts) - 1):
        length = key_starts[row + 1] - key_starts[row] if seqused_k is None else int(seqused_k[row])
        if block_table is None:
            key, value = (x[key_starts[row] : key_starts[row] + length] for x in (k, v))
        else:
            key, value = (gather(x, block_table[row], length) for x in (k, v))
        tokens = slice(query_starts[row], query_starts[row + 1])
        out[tokens], log_sums[:, tokens] = attend(
            q[tokens],
            key,
            value,
            softmax_scale,
            causal=causal,
            window=(window_size[0], window_size[1]) if window_size else (-1, -1),
            softcap=softcap,
            alibi_slopes=alibi_slopes
            if alibi_slopes is None or alibi_slopes.dim() == 1
            else alibi_slopes[row],
        )
    return (out, log_sums) if return_softmax_lse else out


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    block_table: Tensor,
    cache_seqlens: Tensor,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """A batch [sequence, token, head, size] of queries against a paged cache."""
    refuse("flash_attn_with_kvcache", return_softmax_lse=bool(options.get("return_softmax_lse")))
    sequences, tokens = q.shape[:2]
    packed = q.new_zeros(sequences * tokens, q.shape[2], v_cache.shape[-1])
    flash_attn_varlen_func(
        q.flatten(0, 1),
        k_cache,
        v_cache,
        cu_seqlens_q=torch.arange(sequences + 1) * tokens,
        max_seqlen_q=tokens,
        max_seqlen_k=int(cache_seqlens.max()),
        seqused_k=cache_seqlens,
        block_table=block_table,
        out=packed,
        **options,
    )
    result = packed.unflatten(0, (sequences, tokens))
    return result if out is None else out.copy_(result)
