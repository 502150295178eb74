"""vLLM's own decode attention: one query token for each sequence."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from . import refuse
from .attention import attend, gather
from .cache import key_pages, value_pages

# Later releases append tp_rank and four block-sparse settings. A vertical stride above 1 turns them on.
_SPARSE_ARGUMENTS = 5
_VERTICAL_STRIDE = -3


def paged_attention_v1(
    out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    scale: float,
    block_tables: Tensor,
    seq_lens: Tensor,
    block_size: int,
    max_seq_len: int,
    alibi_slopes: Tensor | None,
    kv_cache_dtype: str,
    *scales_and_sparsity: Any,
) -> None:
    refuse(
        "paged attention",
        quantisation=kv_cache_dtype != "auto",
        sparsity=len(scales_and_sparsity) > _SPARSE_ARGUMENTS and scales_and_sparsity[_VERTICAL_STRIDE] > 1,
        unknown_arguments=len(scales_and_sparsity) > _SPARSE_ARGUMENTS + 2,
    )
    for row, length in enumerate(seq_lens[: len(query)].tolist()):
        key = gather(key_pages(key_cache), block_tables[row], length).flatten(2)
        value = gather(value_pages(value_cache), block_tables[row], length)
        out[row] = attend(query[row : row + 1], key, value, scale, alibi_slopes=alibi_slopes)[0][0]


def paged_attention_v2(
    out: Tensor, exp_sums: Tensor, max_logits: Tensor, partial: Tensor, *rest: Any
) -> None:
    """The same answer. The three extra tensors are the real kernel's scratch space."""
    paged_attention_v1(out, *rest)
