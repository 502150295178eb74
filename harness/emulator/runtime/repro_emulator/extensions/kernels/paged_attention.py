"""vLLM's own decode attention: one query token for each sequence."""

from __future__ import annotations

import inspect
from typing import Any

from torch import Tensor

from ...pytorch.device import HostTensor
from . import refuse
from .attention import attend, gather
from .cache import key_pages, stored_type, value_pages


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
    k_scale: HostTensor | float = 1.0,
    tp_rank: int = 0,
    blocksparse_local_blocks: int = 0,
    blocksparse_vert_stride: int = 0,
    blocksparse_block_size: int = 0,
    blocksparse_head_sliding_step: int = 0,
    v_scale: HostTensor | float | None = None,
) -> None:
    """The order is that of the releases whose operators have no names. They have one scale for both."""
    refuse("paged attention", sparsity=blocksparse_vert_stride > 1)
    dtype = stored_type(key_cache, kv_cache_dtype)
    for row, length in enumerate(seq_lens[: len(query)].tolist()):
        key = gather(key_pages(key_cache), block_tables[row], length).flatten(2).view(dtype)
        value = gather(value_pages(value_cache), block_tables[row], length).view(dtype)
        if dtype.itemsize == 1:
            key, value = key.float() * k_scale, value.float() * (k_scale if v_scale is None else v_scale)
        out[row] = attend(query[row : row + 1], key, value, scale, alibi_slopes=alibi_slopes)[0][0]


def paged_attention_v2(
    out: Tensor, exp_sums: Tensor, max_logits: Tensor, tmp_out: Tensor, *args: Any, **kwargs: Any
) -> None:
    """The same answer. The three extra tensors are the real kernel's scratch space."""
    paged_attention_v1(out, *args, **kwargs)


_first, *_rest = inspect.signature(paged_attention_v1).parameters.values()
_scratch = list(inspect.signature(paged_attention_v2).parameters.values())[1:4]
vars(paged_attention_v2)["__signature__"] = inspect.Signature(
    [_first, *_scratch, *_rest], return_annotation=None
)
