"""The attention operators of ATB, Ascend's library for transformers. Tokens are [token, head, size]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from ...pytorch.device import HostTensor
from ..kernels import refuse
from ..kernels.attention import attend, gather, merge
from .masks import require_causal, require_triangle


def spans(lengths: Sequence[int]) -> Iterator[slice]:
    """Where each sequence lies among tokens that are packed end to end."""
    return (slice(end - length, end) for length, end in zip(lengths, accumulate(lengths)))


def _heads(tokens: Tensor, count: int) -> Tensor:
    return tokens.reshape(len(tokens), count, -1)


def _store(out: Tensor, span: slice, tokens: Tensor) -> None:
    out[span] = tokens.reshape(out[span].shape)


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: HostTensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """Whole prompts, with no cache."""
    longest = int(seq_len.max())
    require_causal("_npu_flash_attention", mask, longest, longest)
    query, key, value = _heads(query, num_heads), _heads(key, num_kv_heads), _heads(value, num_kv_heads)
    for span in spans(seq_len.tolist()):
        _store(out, span, attend(query[span], key[span], value[span], scale_value, causal=True)[0])


def flash_attention_unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: HostTensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """For an encoder, in which every token sees its whole sequence."""
    query, key, value = _heads(query, num_heads), _heads(key, num_kv_heads), _heads(value, num_kv_heads)
    for span in spans(seq_len.tolist()):
        _store(out, span, attend(query[span], key[span], value[span], scale_value)[0])


def _attend_to_cache(
    query: Tensor,
    caches: tuple[Tensor, Tensor],
    block_table: Tensor,
    query_lens: Sequence[int],
    context_lens: HostTensor,
    scale: float,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    refuse("paged attention", quantisation=caches[0].dtype != query.dtype)
    for row, span in enumerate(spans(query_lens)):
        key, value = (gather(pages, block_table[row], int(context_lens[row])) for pages in caches)
        key, value = (tokens.flatten(1).unflatten(1, (num_kv_heads, -1)) for tokens in (key, value))
        _store(out, span, attend(query[span], key, value, scale, causal=True)[0])


def flash_attention_qlens(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: HostTensor,
    context_lens: HostTensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """The ends of prompts whose beginnings were cached."""
    require_triangle("_npu_flash_attention_qlens", mask, int(context_lens.max()))
    query, caches = _heads(query, num_heads), (key_cache, value_cache)
    _attend_to_cache(
        query, caches, block_table, seq_len.tolist(), context_lens, scale_value, num_kv_heads, out
    )


def paged_attention_splitfuse(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: HostTensor,
    mask: Tensor,
    seq_len: HostTensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """Chunks of prompts and single tokens in one batch. The mask has a row for each query."""
    lengths = seq_len.tolist()
    for span, queries, keys in zip(spans(lengths), lengths, context_lens.tolist()):
        require_causal("_npu_paged_attention_splitfuse", mask[span], queries, keys, added=True)
    query, caches = _heads(query, num_heads), (key_cache, value_cache)
    _attend_to_cache(query, caches, block_table, lengths, context_lens, scale_value, num_kv_heads, out)


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: HostTensor,
    out: Tensor,
) -> None:
    """One query for each sequence."""
    query, caches, ones = _heads(query, num_heads), (key_cache, value_cache), [1] * len(context_lens)
    _attend_to_cache(query, caches, block_table, ones, context_lens, scale_value, num_kv_heads, out)


def paged_attention_mla(
    query: Tensor,
    key_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: HostTensor,
    mla_vheadsize: int,
    out: Tensor,
) -> None:
    """In latent attention, a token's value is the start of its key."""
    values = key_cache[..., :mla_vheadsize]
    paged_attention(
        query, key_cache, values, num_kv_heads, num_heads, scale_value, block_table, context_lens, out
    )


def ring_mla(
    q_nope: Tensor,
    q_rope: Tensor,
    k_nope: Tensor,
    k_rope: Tensor,
    value: Tensor,
    mask: Tensor,
    seqlen: HostTensor,
    head_num: int,
    kv_head_num: int,
    *,
    pre_out: Tensor | None = None,
    prev_lse: Tensor | None = None,
    qk_scale: float = 1.0,
    kernel_type: str | None = None,
    mask_type: str,
    input_layout: str | None = None,
    calc_type: str,
    output: Tensor,
    softmax_lse: Tensor,
) -> None:
    """One part of the keys, merged with the parts before it. `kernel_type` chooses a precision."""
    refuse(
        "npu_ring_mla",
        mask_type=mask_type not in ("no_mask", "mask_type_triu"),
        input_layout=input_layout not in (None, "type_bsnd"),
        calc_type=calc_type not in ("calc_type_first_ring", "calc_type_default"),
    )
    query_lens, key_lens = seqlen.expand(2, -1).tolist()
    causal = mask_type == "mask_type_triu"
    if causal:
        require_triangle("npu_ring_mla", mask, max(key_lens))
    query = _heads(torch.cat((q_nope, q_rope), dim=-1), head_num)
    key = _heads(torch.cat((k_nope, k_rope), dim=-1), kv_head_num)
    for span, keys in zip(spans(query_lens), spans(key_lens)):
        part, lse = attend(query[span], key[keys], value[keys], qk_scale, causal=causal)
        if calc_type == "calc_type_default":
            assert pre_out is not None and prev_lse is not None
            part, lse = merge((prev_lse[:, span].T, lse.T), (pre_out[span], part))
            lse = lse.T
        output[span], softmax_lse[:, span] = part, lse
