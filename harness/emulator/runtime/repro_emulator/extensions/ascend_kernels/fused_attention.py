"""CANN's one operator for every kind of attention, which later releases of the plugin use throughout.

A layout names a tensor's dimensions: Batch, Sequence, Token (the two packed), N for heads, D for a head's
size, and H for all heads side by side. "IN_OUT" gives the output a layout of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import journal
from ..kernels import refuse
from ..kernels.attention import attend, gather, merge
from . import shaped
from .attention import spans
from .layers import like
from .masks import require_triangle

_NAME = "npu_fused_infer_attention_score"
_UNBOUNDED = 2**31 - 1
_UNMASKED, _CAUSAL, _BAND = 0, 3, 4
# The second version of the operator has other names for these arguments.
V2_NAMES = {
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "return_softmax_lse": "softmax_lse_flag",
}


def _results(
    query: Tensor,
    value: Tensor,
    block_table: Tensor | None,
    num_heads: int,
    num_key_value_heads: int,
    input_layout: str,
    softmax_lse_flag: bool,
) -> tuple[Tensor, Tensor]:
    layout, _, out_layout = input_layout.partition("_")
    refuse(_NAME, input_layout=layout not in ("TND", "BSH", "BSND", "BNSD"))
    side_by_side = layout == "BSH" if block_table is None else value.dim() == 3
    size = value.shape[-1] // (num_key_value_heads or num_heads) if side_by_side else value.shape[-1]
    sizes = {**dict(zip(layout, query.shape)), "N": num_heads, "D": size, "H": num_heads * size}
    sums = (query.shape[0], num_heads, 1) if softmax_lse_flag else (0,)
    return query.new_empty([sizes[axis] for axis in out_layout or layout]), query.new_empty(
        sums, dtype=torch.float32
    )


@shaped(_results)
def fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int],
    block_table: Tensor | None = None,
    block_size: int = 0,
    num_heads: int = 1,
    num_key_value_heads: int = 0,
    scale: float = 1.0,
    input_layout: str = "BSH",
    sparse_mode: int = _UNMASKED,
    pre_tokens: int = _UNBOUNDED,
    next_tokens: int = _UNBOUNDED,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """The output, and if asked for the log-sum-exp of the scores as [token, head, 1]."""
    layout, _, out_layout = input_layout.partition("_")
    packed = layout == "TND"
    refuse(
        _NAME,
        input_layout=layout not in ("TND", "BSH", "BSND", "BNSD"),
        padded_prompts=not packed and query.shape[layout.find("S")] != 1,
        padded_keys=not packed and (block_table is None or softmax_lse_flag),
        keys_of_another_type=key.dtype != query.dtype,
    )
    queries = _joined(query, query_rope, num_heads)
    query_lens = _differences(actual_seq_lengths or ()) if packed else [1] * len(query)
    if sum(query_lens) != len(query):
        problem = f"queryT({len(query)}) must be equal to the last element of actualSequenceLengthQ"
        raise journal.genuine(
            RuntimeError(f"call aclnnFusedInferAttentionScore failed: When layout is TND, {problem}")
        )
    key_lens = (
        _differences(actual_seq_lengths_kv) if block_table is None else [*map(int, actual_seq_lengths_kv)]
    )
    window = _window(sparse_mode, atten_mask, pre_tokens, next_tokens, max(key_lens))
    key_spans, key_heads = list(spans(key_lens)), num_key_value_heads or num_heads

    def of_row(tensor: Tensor, row: int) -> Tensor:
        if block_table is None:
            return tensor[key_spans[row]]
        return gather(_pages(tensor, block_size), block_table[row], key_lens[row])

    outs, sums = [], []
    for row, span in enumerate(spans(query_lens)):
        keys = _joined(of_row(key, row), None if key_rope is None else of_row(key_rope, row), key_heads)
        values = _joined(of_row(value, row), None, key_heads)
        out, lse = attend(queries[span], keys, values, scale, window=window)
        outs.append(out)
        sums.append(lse.T.unsqueeze(-1))
    return _laid_out(torch.cat(outs), out_layout or layout), torch.cat(
        sums
    ) if softmax_lse_flag else torch.empty(0)


@shaped(lambda lse, local_out: (like(local_out[0]), like(lse[0])))
def attention_update(
    lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int
) -> tuple[Tensor, Tensor]:
    out, total = merge(lse, local_out)
    return out, total if update_type else torch.full_like(total, torch.nan)


def _fusion_results(query: Tensor, value: Tensor) -> tuple[object, ...]:
    """All but the first are for training."""
    kept = (query.new_empty(0, dtype=torch.float32) for _ in range(3))
    return query.new_empty((*query.shape[:-1], value.shape[-1])), *kept, 0, 0, 0


@shaped(_fusion_results)
def fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    scale: float,
    actual_seq_qlen: Sequence[int],
    actual_seq_kvlen: Sequence[int],
    atten_mask: Tensor | None = None,
    sparse_mode: int = 0,
) -> Tensor:
    """With no mask, or with mode 3 and a causal one. A last end of 0 stands for padding."""
    name, causal = "npu_fusion_attention", atten_mask is not None
    refuse(name, input_layout=input_layout != "TND", sparse_mode=sparse_mode != (3 if causal else 0))
    if atten_mask is not None:
        require_triangle(name, atten_mask, len(query))
    out = query.new_zeros((*query.shape[:-1], value.shape[-1]))
    for own, seen in zip(*(spans(_differences(ends)) for ends in (actual_seq_qlen, actual_seq_kvlen))):
        if own.start < own.stop:
            out[own] = attend(query[own], key[seen], value[seen], scale, causal=causal)[0]
    return out


def _differences(ends: Sequence[int]) -> list[int]:
    """Packed sequences are given by where each ends."""
    return [int(end - start) for start, end in zip([0, *ends], ends)]


def _joined(tokens: Tensor, rope: Tensor | None, heads: int) -> Tensor:
    """As [token, head, size], with each head's rotary part after the rest."""
    parts = (tokens,) if rope is None else (tokens, rope)
    return torch.cat([part.flatten(1).unflatten(1, (heads, -1)) for part in parts], dim=-1)


def _pages(cache: Tensor, block_size: int) -> Tensor:
    """The cache is [block, offset, heads side by side] or [block, head, offset, size]."""
    pages = cache.transpose(1, 2) if cache.dim() == 4 else cache
    refuse(_NAME, this_cache_layout=cache.dim() > 4 or pages.shape[1] != block_size)
    return pages


def _window(sparse_mode: int, mask: Tensor | None, back: int, ahead: int, longest: int) -> tuple[int, int]:
    if sparse_mode == _UNMASKED and mask is None:
        return -1, -1
    refuse(_NAME, sparse_mode=sparse_mode not in (_CAUSAL, _BAND) or mask is None or min(back, ahead) < 0)
    require_triangle(_NAME, mask, longest)
    return (-1, 0) if sparse_mode == _CAUSAL else (back, ahead)


def _laid_out(tokens: Tensor, layout: str) -> Tensor:
    if layout == "BSH":
        return tokens.flatten(1).unsqueeze(1)
    source, tokens = ("TND", tokens) if "T" in layout else ("BSND", tokens.unsqueeze(1))
    return tokens.permute(*map(source.index, layout)).contiguous()
