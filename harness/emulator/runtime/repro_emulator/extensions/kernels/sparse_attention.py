"""FlashMLA's sparse attention, where each query lists its keys, and DeepSeek-V4's cache for it.

A key is its own value. A block of the cache has 448 fp8 and 64 bfloat16 numbers for each token, and after all
those 8 bytes for each. Seven of them are the exponents of the scales, one for every 64 numbers.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse
from .norm import rms_norm
from .rotary import rotary_embedding

_PLAIN, _TURNED, _GROUP, _EXPONENT_BIAS = 448, 64, 64, 127
_TOKEN_BYTES, _SCALE_BYTES = _PLAIN + 2 * _TURNED, 8


def _places(cache: Tensor, block_size: int, slots: Tensor) -> list[tuple[Tensor, tuple[Tensor, Tensor]]]:
    """A view of the tokens and one of their scales, each with the index of these slots."""
    parts = cache.view(torch.uint8).flatten(1)[:, : block_size * (_TOKEN_BYTES + _SCALE_BYTES)]
    where = slots.long() // block_size, slots.long() % block_size
    return [
        (part.unflatten(1, (block_size, -1)), where) for part in parts.split(block_size * _TOKEN_BYTES, dim=1)
    ]


def _read(cache: Tensor, slots: Tensor) -> Tensor:
    tokens, exponents = (view[where] for view, where in _places(cache, cache.shape[1], slots))
    scales = (exponents[:, :-1].float() - _EXPONENT_BIAS).exp2().repeat_interleave(_GROUP, dim=1)
    plain = tokens[:, :_PLAIN].view(torch.float8_e4m3fn).float() * scales
    return torch.cat([plain, tokens[:, _PLAIN:].view(torch.bfloat16).float()], dim=1)


def _turn_and_store(
    out: Tensor,
    q: Tensor,
    kv: Tensor,
    cache: Tensor,
    slots: Tensor,
    angles: list[Tensor],
    eps: float,
    block_size: int,
) -> None:
    rms_norm(queries := torch.empty(q.shape), q, None, eps)
    keys = kv.float()[:, None].clone()
    for heads in (queries, keys):
        turned = heads[..., _PLAIN:].contiguous()
        rotary_embedding(angles[0][: len(heads)], turned, None, _TURNED, angles[1], False)
        heads[..., _PLAIN:] = turned
    out.zero_()[:, : q.shape[1]] = queries
    kept = keys[: len(slots), 0][slots >= 0].bfloat16()
    groups = kept[:, :_PLAIN].float().unflatten(1, (_PLAIN // _GROUP, _GROUP))
    exponents = (
        (groups.abs().amax(dim=2).clamp(min=1e-4) / torch.finfo(torch.float8_e4m3fn).max).log2().ceil()
    )
    codes = (groups / exponents.exp2()[..., None]).flatten(1).to(torch.float8_e4m3fn)
    tokens = torch.cat([codes.view(torch.uint8), kept[:, _PLAIN:].view(torch.uint8)], dim=1)
    scales = torch.nn.functional.pad(exponents + _EXPONENT_BIAS, (0, 1)).to(torch.uint8)
    for (view, where), new in zip(_places(cache, block_size, slots[slots >= 0]), (tokens, scales)):
        view[where] = new


def turn_and_store(
    q_in: Tensor,
    kv: Tensor,
    k_cache: Tensor,
    slot_mapping: Tensor,
    position_ids: Tensor,
    cos_sin_cache: Tensor,
    q_head_padded: int,
    eps: float,
    cache_block_size: int,
) -> Tensor:
    """Gives the queries, normalised, turned and padded with empty heads."""
    out = q_in.new_empty(len(q_in), q_head_padded, q_in.shape[2])
    angles = [position_ids, cos_sin_cache]
    launch(_turn_and_store, out, q_in, kv, k_cache, slot_mapping, angles, eps, cache_block_size)
    return out


def _listed(indices: Tensor, lengths: Tensor | None, row: int, count: int) -> Tensor:
    own = indices.flatten()[: None if lengths is None else int(lengths[row])]
    return own[(own >= 0) & (own < count)].long()


def _attend(
    out: Tensor, query: Tensor, keys: Tensor, scale: float, sinks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Gives each head's best score and log-sum-exp, both without the sink that takes a share."""
    scores = query.float() @ keys.float().T * scale
    sink = torch.full((len(query), 1), -torch.inf) if sinks is None else sinks[:, None]
    out.copy_(torch.cat([scores, sink], dim=1).softmax(dim=1)[:, :-1] @ keys[:, : out.shape[-1]].float())
    return scores.amax(dim=1) if len(keys) else scores.logsumexp(dim=1), scores.logsumexp(dim=1)


def sparse_prefill_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out_: Tensor | None = None,
) -> list[Tensor]:
    def each(
        results: list[Tensor],
        q: Tensor,
        kv: Tensor,
        indices: Tensor,
        lengths: Tensor | None,
        sinks: Tensor | None,
    ) -> None:
        for row, query in enumerate(q):
            keys = kv[_listed(indices[row], lengths, row, len(kv)), 0]
            results[1][row], results[2][row] = _attend(results[0][row], query, keys, sm_scale, sinks)

    refuse("FlashMLA", several_key_heads=kv.shape[1] != 1)
    results = [q.new_empty(*q.shape[:2], d_v) if out_ is None else out_]
    results += [q.new_empty(q.shape[:2], dtype=torch.float32) for _ in range(2)]
    launch(each, results, q, kv, indices, topk_length, attn_sink)
    return results


def sparse_decode_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    topk_length: Tensor | None,
    attn_sink: Tensor | None,
    tile_scheduler_metadata: Tensor | None,
    num_splits: Tensor | None,
    extra_kv: Tensor | None,
    extra_indices: Tensor | None,
    extra_topk_length: Tensor | None,
    d_v: int,
    sm_scale: float,
    out_: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    """Over one cache or two. The last two results are a plan of the work, which is not needed."""

    def each(out: Tensor, sums: Tensor, q: Tensor, sources: list[list[Tensor]], sinks: Tensor | None) -> None:
        for row in range(len(q)):
            for step, query in enumerate(q[row]):
                keys = [
                    _read(cache, _listed(listed[row, step], lengths, row, len(cache) * cache.shape[1]))
                    for cache, listed, lengths in sources
                ]
                sums[row, :, step] = _attend(out[row, step], query, torch.cat(keys), sm_scale, sinks)[1]

    sources = [[kv, indices, topk_length], [extra_kv, extra_indices, extra_topk_length]][
        : 1 + (extra_kv is not None)
    ]
    refuse(
        "FlashMLA",
        this_cache=any(
            item is not None and item.shape[-1] != _TOKEN_BYTES + _SCALE_BYTES for item in (kv, extra_kv)
        ),
    )
    out = q.new_empty(*q.shape[:3], d_v) if out_ is None else out_
    sums = q.new_empty(len(q), q.shape[2], q.shape[1], dtype=torch.float32)
    launch(each, out, sums, q, sources, attn_sink)
    return out, sums, tile_scheduler_metadata, num_splits
