"""The `run` methods of FlashInfer's wrappers, for a paged cache and for keys that are not cached yet.

Their `plan` runs as released, and leaves the batch in the wrapper's buffers. These read it from there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse
from .attention import attend, gather, merge


def _attend_to_each(
    out: Tensor,
    log_sums: Tensor,
    q: Tensor,
    pages: Sequence[Tensor],
    table: Sequence[Tensor],
    query_starts: Tensor | None,
    spans: Tensor | None,
    span_window: int,
    value_scale: float,
    **options: Any,
) -> None:
    """With no `query_starts`, the sequences have equal shares of `q`.

    A `table` with only the sequences' starts is for pages of one token, which lie in order.
    """
    page_starts = table[0].tolist()
    blocks = table[1] if table[1:] else torch.arange(len(pages[0]))
    last_lengths = table[2].tolist() if table[1:] else [1] * (len(page_starts) - 1)
    each = len(q) // max(len(last_lengths), 1)
    starts = range(0, len(q) + 1, each) if query_starts is None else query_starts.tolist()
    for start, end, first, past, last in zip(starts, starts[1:], page_starts, page_starts[1:], last_lengths):
        length = max((past - first - 1) * pages[0].shape[1] + last, 0) if past > first else 0
        key, value = (gather(part, blocks[first:past], length).float() for part in pages)
        also = None
        if spans is not None:
            keys, behind = torch.arange(length), torch.arange(length - end + start, length)[:, None]
            also = (keys >= spans[start:end, :1]) & (keys <= spans[start:end, 1:])
            also &= (behind - keys < span_window) | (span_window <= 0)
        result, sums = attend(q[start:end].float(), key, value, also=also, **options)
        out[start:end], log_sums[start:end] = result * value_scale, sums.T / math.log(2)


def _run(
    wrapper: Any,
    q: Tensor,
    paged_kv_cache: Tensor | Sequence[Tensor],
    query_starts: Tensor | None,
    causal: bool,
    spans: Tensor | None = None,
    span_window: int = -1,
    table: Sequence[Tensor] = (),
    *,
    q_scale: float | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    return_lse: bool = False,
    window_left: int | None = None,
    enable_pdl: bool | None = None,
    **others: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    pages = paged_kv_cache.unbind(1) if isinstance(paged_kv_cache, Tensor) else paged_kv_cache
    is_heads_first = wrapper._kv_layout == "HND"
    # Pages of one token may lack that dimension.
    pages = [part.unsqueeze(2 if is_heads_first else 1) if part.dim() == 3 else part for part in pages]
    pages = [part.transpose(1, 2) if is_heads_first else part for part in pages]
    refuse(
        "FlashInfer's attention",
        a_variant=spans is None and getattr(wrapper, "_jit_module", None) is not None,
        a_mask=spans is None and getattr(wrapper, "_custom_mask_buf", None) is not None,
        several_items=getattr(wrapper, "_prefix_len_ptr", None) is not None,
        positions=wrapper._pos_encoding_mode != "NONE",
        a_packed_cache=not pages[0].is_floating_point(),
        tensors_of_scales=any(isinstance(scale, Tensor) for scale in (q_scale, k_scale, v_scale)),
        **{name: value is not None for name, value in others.items()},
    )
    out = q.new_empty(*q.shape[:-1], pages[1].shape[-1]) if out is None else out
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if lse is None else lse
    names = "indptr", "indices", "last_page_len"
    table = table or [getattr(wrapper, f"_paged_kv_{name}_buf") for name in names]
    query_scale, key_scale, value_scale = (1.0 if by is None else by for by in (q_scale, k_scale, v_scale))
    launch(
        _attend_to_each,
        *(out, lse, q, pages, table, query_starts, spans, span_window, value_scale),
        scale=(wrapper._sm_scale or q.shape[-1] ** -0.5) * query_scale * key_scale,
        causal=causal,
        window=(wrapper._window_left if window_left is None else window_left, -1),
        softcap=wrapper._logits_soft_cap or 0.0,
    )
    return (out, lse) if return_lse else out


def prefill(self: Any, q: Tensor, paged_kv_cache: Any, *args: object, **options: Any) -> Any:
    refuse("FlashInfer's attention", a_variant=bool(args))
    return _run(self, q, paged_kv_cache, self._qo_indptr_buf, self._causal, **options)


def decode(self: Any, q: Tensor, paged_kv_cache: Any, *args: object, **options: Any) -> Any:
    refuse("FlashInfer's attention", a_variant=bool(args))
    return _run(self, q, paged_kv_cache, None, True, **options)


def ragged(self: Any, q: Tensor, k: Tensor, v: Tensor, *args: object, **options: Any) -> Any:
    refuse("FlashInfer's attention", a_variant=bool(args), heads_first=self._kv_layout != "NHD")
    pages = k[:, None], v[:, None]
    return _run(self, q, pages, self._qo_indptr_buf, self._causal, table=[self._kv_indptr_buf], **options)


def merge_state(v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor) -> tuple[Tensor, Tensor]:
    """FlashInfer's log-sum-exps have the base 2."""
    merged, sums = merge((s_a * math.log(2), s_b * math.log(2)), (v_a, v_b))
    return merged, sums / math.log(2)


def prefill_with_spans(
    self: Any,
    q: Tensor,
    paged_kv_cache: Any,
    bidirectional_ranges: Tensor,
    causal_window_left: int = -1,
    range_window_left: int = -1,
    **options: Any,
) -> Any:
    """Causal, but a query also sees the keys of its span, such as the rest of its picture."""
    mask = True, bidirectional_ranges, range_window_left
    return _run(
        self, q, paged_kv_cache, self._qo_indptr_buf, *mask, window_left=causal_window_left, **options
    )
