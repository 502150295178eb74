"""The indexer of DeepSeek's sparse attention, which scores each key and chooses those that a query sees.

A block of its cache holds the keys of its tokens in fp8, and then their scales in float32.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse
from .attention import gather


def _keys_and_scales(kv_cache: Tensor) -> tuple[Tensor, Tensor]:
    """Views of bytes, by block and offset."""
    tokens, size = kv_cache.shape[1], kv_cache.shape[-1] - 4
    keys, scales = kv_cache.view(torch.uint8).flatten(1).split([tokens * size, tokens * 4], dim=1)
    return keys.unflatten(1, (tokens, size)), scales.unflatten(1, (tokens, 4))


def indexer_k_quant_and_cache(
    k: Tensor, kv_cache: Tensor, slot_mapping: Tensor, quant_block_size: int, kv_cache_dtype: str
) -> None:
    refuse("the indexer", several_scales=quant_block_size != k.shape[1], mxfp8=kv_cache_dtype == "mxfp8")
    rows = torch.where(slot_mapping[: len(k)] >= 0)[0]
    values, slots = k[rows].float(), slot_mapping[rows].long()
    scale = values.abs().amax(dim=1, keepdim=True).clamp(min=1e-4) / torch.finfo(torch.float8_e4m3fn).max
    scale = scale.log2().ceil().exp2() if kv_cache_dtype == "ue8m0" else scale
    for pages, new in zip(_keys_and_scales(kv_cache), ((values / scale).to(torch.float8_e4m3fn), scale)):
        pages[slots // pages.shape[1], slots % pages.shape[1]] = new.view(torch.uint8)


def cp_gather_indexer_k_quant_cache(
    kv_cache: Tensor, dst_k: Tensor, dst_scale: Tensor, block_table: Tensor, cu_seq_lens: Tensor
) -> None:
    refuse("the indexer", several_scales=kv_cache.shape[-1] != dst_k.shape[1] + 4)
    starts = cu_seq_lens.clamp(max=len(dst_k)).tolist()
    for blocks, start, end in zip(block_table, starts, starts[1:]):
        for target, pages in zip((dst_k, dst_scale), _keys_and_scales(kv_cache)):
            target.view(torch.uint8)[start:end] = gather(pages, blocks, end - start)


def _scores(query: Tensor, weights: Tensor, keys: Tensor, scales: Tensor) -> Tensor:
    return weights.float() @ (query.float() @ keys.float().T).relu() * scales.flatten()


def _score_ranges(
    out: Tensor, q: Tensor, weights: Tensor, kv: Tensor, scales: Tensor, starts: Tensor, ends: Tensor
) -> None:
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        out[row, : max(end - start, 0)] = _scores(q[row], weights[row], kv[start:end], scales[start:end])


def fp8_fp4_mqa_logits(
    q: Tensor,
    kv: Tensor,
    kv_sf: Tensor,
    weights: Tensor,
    cu_seq_len_k_start: Tensor,
    cu_seq_len_k_end: Tensor,
    max_seqlen_k: int,
) -> Tensor:
    """A row begins with the first key of its range. What lies past its last is not written."""
    out = _aligned(q, len(q), max_seqlen_k)
    launch(_score_ranges, out, q, weights, kv, kv_sf, cu_seq_len_k_start, cu_seq_len_k_end)
    return out


def _score_pages(out: Tensor, q: Tensor, weights: Tensor, cache: Tensor, ends: Tensor, table: Tensor) -> None:
    for row, length in enumerate(ends.flatten().clamp(min=0).tolist()):
        keys, scales = (gather(pages, table[row // q.shape[1]], length) for pages in _keys_and_scales(cache))
        query = q.flatten(0, 1)[row]
        out[row, :length] = _scores(query, weights[row], keys.view(q.dtype), scales.view(torch.float32))


def fp8_fp4_paged_mqa_logits(
    q: Tensor,
    kv_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_table: Tensor,
    schedule_meta: Tensor,
    max_context_len: int,
) -> Tensor:
    refuse("the indexer", one_length_for_several_queries=context_lens.numel() != len(q) * q.shape[1])
    out = _aligned(q, context_lens.numel(), max_context_len)
    launch(_score_pages, out, q, weights, kv_cache, context_lens, block_table)
    return out


def _aligned(like: Tensor, rows: int, columns: int) -> Tensor:
    """Engines choose a kernel for top-k by the stride of the rows."""
    return like.new_empty(rows, columns + -columns % 256, dtype=torch.float32)[:, :columns]


def get_paged_mqa_logits_metadata(context_lens: Tensor, block_kv: int, num_sms: int) -> Tensor:
    """A plan for sharing out the work, which our kernel does not need."""
    return context_lens.new_zeros(num_sms + 1, 2)


def _choose(out: Tensor, logits: Tensor, starts: list[int], ends: list[int], count: int) -> None:
    """Places count from the row's start. A short row is filled with -1."""
    for row, (start, end) in enumerate(zip(starts, ends)):
        scores = logits[row, start : max(start, end)]
        out[row, :count] = -1
        out[row, : min(count, len(scores))] = scores.topk(min(count, len(scores))).indices.sort().values


def top_k_per_row_prefill(
    logits: Tensor,
    rowStarts: Tensor,
    rowEnds: Tensor,
    indices: Tensor,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> None:
    refuse("top-k", other_strides=(stride0, stride1) != logits.stride())
    _choose(indices, logits, rowStarts[:numRows].tolist(), rowEnds.tolist(), topK)


def top_k_per_row_decode(
    logits: Tensor,
    next_n: int,
    seq_lens: Tensor,
    indices: Tensor,
    numRows: int,
    stride0: int,
    stride1: int,
    topK: int,
) -> None:
    """A sequence has `next_n` rows. If it has only one length, that is its last row's."""
    refuse("top-k", other_strides=(stride0, stride1) != logits.stride())
    ends = seq_lens if seq_lens.dim() == 2 else seq_lens[:, None] + torch.arange(1 - next_n, 1)
    _choose(indices, logits, [0] * numRows, ends.flatten().tolist(), topK)


def top_k_of_prefixes(
    logits: Tensor, lengths: Tensor, output: Tensor, workspace: Tensor, k: int, max_seq_len: int
) -> None:
    _choose(output, logits, [0] * len(logits), lengths.flatten().clamp(max=max_seq_len).tolist(), k)
