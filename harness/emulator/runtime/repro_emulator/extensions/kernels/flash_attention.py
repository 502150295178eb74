"""The operators of FlashAttention 2 and 3. Each allocates its results, and launches one kernel.

Unused parameters choose how the real kernel schedules its work, or apply to a feature that is refused.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse
from .attention import attend, gather


def _attend_to_each(
    out: Tensor,
    log_sums: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    q_v: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    key_lengths: Tensor | None,
    block_table: Tensor | None,
    descales: tuple[Tensor | None, ...],
    scale: float,
    causal: bool,
    window: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> None:
    """Sequences are packed end to end if their starts are given, and otherwise stacked. Keys may be paged."""
    starts = None if query_starts is None else query_starts.tolist()
    lengths = None if key_lengths is None else key_lengths.tolist()
    for row in range(len(q) if starts is None else len(starts) - 1):
        if starts is not None and not 0 <= starts[row] < starts[row + 1]:
            continue  # A graph's padding.
        tokens = row if starts is None else slice(starts[row], starts[row + 1])
        first, end = (0, k.shape[1]) if key_starts is None or lengths else key_starts[row : row + 2].tolist()
        length = end - first if lengths is None else lengths[row]
        if block_table is not None:
            key, value = (gather(x, block_table[row], length) for x in (k, v))
        elif key_starts is None:
            key, value = k[row, :length], v[row, :length]
        else:
            key, value = (x[int(key_starts[row]) :][:length] for x in (k, v))
        query = q[tokens]
        if q.element_size() == 1:
            query, key, value = (_descaled(x, by, row) for x, by in zip((query, key, value), descales))
        if q_v is not None:  # In latent attention, the values are a part of the keys.
            query, key = torch.cat([query, q_v[tokens]], dim=-1), torch.cat([key, value], dim=-1)
        slopes = alibi_slopes if alibi_slopes is None or alibi_slopes.dim() == 1 else alibi_slopes[row]
        out[tokens], log_sums[row if starts is None else (slice(None), tokens)] = attend(
            query, key, value, scale, causal=causal, window=window, softcap=softcap, alibi_slopes=slopes
        )


def _descaled(tokens: Tensor, scales: Tensor | None, row: int) -> Tensor:
    """`scales` are [sequence, key head]."""
    if scales is None:
        return tokens.float()
    return tokens.float() * scales[row].repeat_interleave(tokens.shape[1] // scales.shape[1])[:, None]


def fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    out: Tensor | None,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float = 0.0,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    q_v: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    sink_token_length: int = 0,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    is_rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> list[Tensor]:
    """FlashAttention 3. The last two results are its scratch space."""
    refuse(
        "FlashAttention",
        these_types=q.element_size() > 2 or not q.dtype == k.dtype == v.dtype,
        sink_tokens=sink_token_length != 0,
        context_parallelism=cp_world_size != 1,
        q_v_in_fp8=q_v is not None and q.element_size() == 1,
    )
    if out is None:
        out = q.new_empty(
            *q.shape[:-1], v.shape[-1], dtype=torch.bfloat16 if q.element_size() == 1 else q.dtype
        )
    log_sums = q.new_empty(*q.shape[:-3], q.shape[-2], q.shape[-3], dtype=torch.float32)
    launch(
        _attend_to_each,
        *(out, log_sums, q, k, v),
        q_v=q_v,
        query_starts=cu_seqlens_q,
        key_starts=cu_seqlens_k,
        key_lengths=seqused_k,
        block_table=page_table,
        descales=(q_descale, k_descale, v_descale),
        scale=softmax_scale,
        causal=is_causal,
        window=(window_size_left, window_size_right),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
    )
    return [out, log_sums, q.new_empty(0), q.new_empty(0)]


def get_scheduler_metadata(batch_size: int, seqused_k: Tensor, **sizes: object) -> Tensor:
    """A plan for sharing out the work, which `fwd` does not need."""
    return seqused_k.new_zeros(1 + batch_size)


def varlen_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    seqused_k: Tensor | None,
    block_table: Tensor | None,
    alibi_slopes: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    p_dropout: float,
    softmax_scale: float,
    zero_tensors: bool,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float = 0.0,
    return_softmax: bool = False,
    num_splits: int = 0,
) -> list[Tensor]:
    """FlashAttention 2, for packed sequences."""
    refuse("FlashAttention 2", dropout=p_dropout != 0 or return_softmax, fp8=q.element_size() == 1)
    return fwd(
        *(q, k, v),
        out=out.zero_() if zero_tensors and out is not None else out,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        seqused_k=seqused_k,
        page_table=block_table,
        alibi_slopes=alibi_slopes,
        softmax_scale=softmax_scale,
        is_causal=is_causal,
        window_size_left=window_size_left,
        window_size_right=window_size_right,
        softcap=softcap,
    )[:2]


def fwd_kvcache(
    q: Tensor,
    kcache: Tensor,
    vcache: Tensor,
    seqlens_k: Tensor | None,
    block_table: Tensor | None,
    alibi_slopes: Tensor | None,
    out: Tensor | None,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float = 0.0,
    is_rotary_interleaved: bool = True,
    num_splits: int = 0,
) -> list[Tensor]:
    """FlashAttention 2, for a batch [sequence, token, head, size] of queries against a cache."""
    refuse("FlashAttention 2", fp8=q.element_size() == 1, no_lengths=seqlens_k is None)
    return fwd(
        *(q, kcache, vcache),
        out=out,
        seqused_k=seqlens_k,
        page_table=block_table,
        alibi_slopes=alibi_slopes,
        softmax_scale=softmax_scale,
        is_causal=is_causal,
        window_size_left=window_size_left,
        window_size_right=window_size_right,
        softcap=softcap,
    )[:2]
