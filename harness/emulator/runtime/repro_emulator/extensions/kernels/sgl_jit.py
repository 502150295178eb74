"""The CUDA kernels that SGLang compiles on first use. One may ask for its template arguments, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...pytorch.device import HostTensor, at_address, launch
from . import activation, marlin, moe, norm, refuse, rotary, scaled

_GATED = {
    "silu": activation.silu_and_mul,
    "gelu": activation.gelu_and_mul,
    "gelu_tanh": activation.gelu_tanh_and_mul,
}


def run_activation(input: Tensor, out: Tensor, name: str) -> None:
    _GATED[name](out, input)


def run_activation_filtered(
    input: Tensor, out: Tensor, expert_ids: Tensor, rows_each: int, name: str
) -> None:
    """The rows of the expert -1 stay as they are."""
    kept = expert_ids.flatten().repeat_interleave(rows_each)[: len(input)] != -1
    run_activation(input[: len(kept)], whole := torch.empty_like(out[: len(kept)]), name)
    out[: len(kept)][kept] = whole[kept]


def run_unary_activation(input: Tensor, out: Tensor, name: str) -> None:
    {"relu2": activation.relu_squared}[name](out, input)


def qknorm(query: Tensor, key: Tensor, query_weight: Tensor, key_weight: Tensor, eps: float) -> None:
    """Each head, in place."""
    for heads, weight in ((query, query_weight), (key, key_weight)):
        norm.rms_norm(heads, heads, weight, eps)


def run_rope(
    template: Sequence[str], query: Tensor, key: Tensor, cos_sin_cache: Tensor, positions: Tensor
) -> None:
    """Query and key are [token, head, size], cut down to the part that turns."""
    is_neox = {"true": True, "false": False}[template[0]]
    sizes = {int(template[1]), cos_sin_cache.shape[-1], query.shape[-1], key.shape[-1]}
    refuse("run_rope", unequal_rotary_sizes=len(sizes) > 1)
    rotary.rotary_embedding(positions, query, key, query.shape[-1], cos_sin_cache, is_neox)


def run_rope_store(
    template: Sequence[str],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    cos_sin_cache: Tensor,
    positions: Tensor,
    slots: Tensor,
) -> None:
    run_rope(template, query, key, cos_sin_cache, positions)
    store_cache(key.flatten(1), value.flatten(1), key_cache, value_cache, slots, len(key_cache), -1)


def set_mla_kv_buffer(
    pages: Tensor,
    slots: Tensor,
    latent: Tensor,
    rotated: Tensor,
    warps: int,
    skipped_slot: int,
    page_size: int,
    row_stride: int,
) -> None:
    """`pages` has the first row of each page."""
    rows = torch.cat((latent, rotated), dim=1).view(torch.uint8).view(pages.dtype)
    pages = pages.as_strided((len(pages), page_size, rows.shape[1]), (pages.stride(0), row_stride, 1))
    kept = slots != skipped_slot
    refuse("set_mla_kv_buffer", a_negative_slot=bool((slots[kept] < 0).any()))
    pages[slots[kept] // page_size, slots[kept] % page_size] = rows[kept]


def concat_mla_absorb_q(first: Tensor, second: Tensor, out: Tensor) -> None:
    out.copy_(torch.cat((first, second), dim=-1))


def store_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    *numbers: int,
) -> None:
    *_, size_limit, skipped_slot = numbers  # Before these, SGLang 0.5.17 says how to split the work.
    # The real kernel asserts this on the device. Indexing would wrap a negative slot around.
    refuse("store_cache", a_slot_out_of_range=bool(((slots < 0) | (slots >= size_limit)).any()))
    kept = slots != skipped_slot
    key_cache[slots[kept]] = key[kept]
    value_cache[slots[kept]] = value[kept]


def align_in_one_block(
    topk_ids: Tensor,
    buckets: int,
    block_size: int,
    sorted_token_ids: Tensor,
    expert_ids: Tensor,
    counts: Tensor,
    pads: bool,
    skips_absent: bool,
    threads: int,
) -> None:
    moe.align_with_absent(topk_ids, buckets, block_size, sorted_token_ids, expert_ids, counts, skips_absent)


def align_single_token(
    topk_ids: Tensor, sorted_token_ids: Tensor, expert_ids: Tensor, counts: Tensor, block_size: int
) -> None:
    refuse("moe_align_single_token", absent_experts=bool((topk_ids < 0).any()))
    buckets = int(topk_ids.max()) + 2
    moe.align_with_absent(topk_ids, buckets, block_size, sorted_token_ids, expert_ids, counts, False)


def mask_padding(topk_ids: Tensor, tokens: HostTensor) -> None:
    topk_ids[int(tokens) :] = -1


def per_tensor_quant_fp8(template: Sequence[str], input: Tensor, out: Tensor, scale: Tensor) -> None:
    is_static = {"true": True, "false": False}[template[0]]
    (scaled.static_scaled_fp8_quant if is_static else scaled.dynamic_scaled_fp8_quant)(out, input, scale)


def awq_marlin_repack(out: Tensor, weight: Tensor, size_k: int, size_n: int, bits: int) -> None:
    marlin.repack(out, weight, None, bits, is_awq=True)


def gptq_marlin_repack(
    weight: Tensor, perm: Tensor, out: Tensor, size_k: int, size_n: int, bits: int
) -> None:
    marlin.repack(out, weight, perm, bits, is_awq=False)


def gptq_marlin_gemm(
    a: Tensor,
    weight: Tensor,
    scales: Tensor,
    global_scale: Tensor,
    zeros: Tensor,
    groups: Tensor,
    perm: Tensor,
    out: Tensor,
    *rest: Any,
) -> None:
    """The rest are three scratch spaces, the weights' type, three ways to work, and the zero points' type."""
    *_, kind, _, _, _, is_zp_float = rest
    refuse("Marlin", is_zp_float=is_zp_float, global_scale=global_scale.numel() > 0)
    marlin.multiply(out, a, weight, None, scales, zeros, groups, perm, kind)


def clamp_position(out: Tensor, lengths: Tensor) -> None:
    out.copy_((lengths - 1).clamp(min=0))


def argmax(logits: Tensor, out: Tensor, workspace: Tensor | None) -> None:
    """Unlike PyTorch's, it never prefers a NaN."""
    out.copy_(logits.masked_fill(logits.isnan(), -torch.inf).argmax(dim=-1))


# By a field's kind, the types of its source and its target.
_FIELD_TYPES = (
    *((kind, kind) for kind in (torch.uint8, torch.int16, torch.int32, torch.int64)),
    (torch.int32, torch.int64),
    (torch.int64, torch.int32),
)


def small_field_copy(anchor: Tensor, description: HostTensor) -> int:
    """Copies fields that are given by address. If any two overlap, it copies none and answers 1."""
    copies = []
    for source, target, rows, columns, *strides, kind in description.view(-1, 7).tolist():
        ends = zip((source, target), _FIELD_TYPES[kind], strides)
        read, written = (
            at_address(start, dtype, (rows, columns), (stride, 1)) for start, dtype, stride in ends
        )
        if read.numel() and (source, read.dtype, strides[0]) != (target, written.dtype, strides[1]):
            copies.append((read, written))
    fields = [field for copy in copies for field in copy]
    if any(_overlap(written, field) for _, written in copies for field in fields if field is not written):
        return 1
    for read, written in copies:
        launch(written.copy_, read)
    return 0


def _overlap(first: Tensor, second: Tensor) -> bool:
    return all(
        a.data_ptr() < b[-1, -1].data_ptr() + b.element_size() for a, b in ((first, second), (second, first))
    )
