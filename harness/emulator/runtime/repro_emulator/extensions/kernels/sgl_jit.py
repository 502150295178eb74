"""The CUDA kernels that SGLang compiles on first use. Their template arguments, as C++ text, come first."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ...pytorch.device import HostTensor, at_address, launch
from . import activation, norm, refuse, rotary

_GATED = {
    "silu": activation.silu_and_mul,
    "gelu": activation.gelu_and_mul,
    "gelu_tanh": activation.gelu_tanh_and_mul,
}


def run_activation(template: Sequence[str], input: Tensor, out: Tensor, name: str) -> None:
    _GATED[name](out, input)


def qknorm(
    template: Sequence[str], query: Tensor, key: Tensor, query_weight: Tensor, key_weight: Tensor, eps: float
) -> None:
    """Each head, in place."""
    for heads, weight in ((query, query_weight), (key, key_weight)):
        norm.rms_norm(heads, heads, weight, eps)


def rotary_embedding(
    template: Sequence[str],
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
) -> None:
    rotary.rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)


def run_rope(
    template: Sequence[str], query: Tensor, key: Tensor, cos_sin_cache: Tensor, positions: Tensor
) -> None:
    """Query and key are [token, head, size], cut down to the part that turns."""
    is_neox = {"true": True, "false": False}[template[0]]
    sizes = {int(template[1]), cos_sin_cache.shape[-1], query.shape[-1], key.shape[-1]}
    refuse("run_rope", unequal_rotary_sizes=len(sizes) > 1)
    rotary.rotary_embedding(positions, query, key, query.shape[-1], cos_sin_cache, is_neox)


def store_cache(
    template: Sequence[str],
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    size_limit: int,
    skipped_slot: int,
) -> None:
    # The real kernel asserts this on the device. Indexing would wrap a negative slot around.
    refuse("store_cache", a_slot_out_of_range=bool(((slots < 0) | (slots >= size_limit)).any()))
    kept = slots != skipped_slot
    key_cache[slots[kept]] = key[kept]
    value_cache[slots[kept]] = value[kept]


def clamp_position(template: Sequence[str], out: Tensor, lengths: Tensor) -> None:
    out.copy_((lengths - 1).clamp(min=0))


def argmax(template: Sequence[str], logits: Tensor, out: Tensor, workspace: Tensor | None) -> None:
    """Unlike PyTorch's, it never prefers a NaN."""
    out.copy_(logits.masked_fill(logits.isnan(), -torch.inf).argmax(dim=-1))


# By a field's kind, the types of its source and its target.
_FIELD_TYPES = (
    *((kind, kind) for kind in (torch.uint8, torch.int16, torch.int32, torch.int64)),
    (torch.int32, torch.int64),
    (torch.int64, torch.int32),
)


def small_field_copy(template: Sequence[str], anchor: Tensor, description: HostTensor) -> int:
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
