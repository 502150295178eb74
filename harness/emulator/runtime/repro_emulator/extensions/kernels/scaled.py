"""Activations in fp8 or int8, and their products with such weights. A value is its code times a scale."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from . import refuse

_LEAST_FP8_SCALE = 1 / (448 * 512)


def _spread(scales: Tensor, shape: Sequence[int]) -> Tensor:
    """One for each element of a matrix, from one for the matrix, each row, each column or each block."""
    scales = scales.reshape(1, 1) if scales.numel() == 1 else scales
    for dimension, size in enumerate(shape):
        if 1 < scales.shape[dimension] < size:
            each = size // scales.shape[dimension] if size % scales.shape[dimension] == 0 else 128
            scales = scales.repeat_interleave(each, dimension).narrow(dimension, 0, size)
    return scales


def _encode(out: Tensor, values: Tensor) -> None:
    if out.is_floating_point():
        largest = torch.finfo(out.dtype).max
        out.copy_(values.clamp(-largest, largest).view(out.shape))
    else:
        out.copy_(values.round().clamp(-128, 127).view(out.shape))


def _rows(input: Tensor) -> Tensor:
    return input.reshape(-1, input.shape[-1]).float()


def static_scaled_fp8_quant(
    out: Tensor, input: Tensor, scale: Tensor, group_shape: Sequence[int] | None = None
) -> None:
    """The result may have more rows than the input, as padding."""
    rows = _rows(input)
    if scale.dim() == 1 and group_shape:
        scale = scale[None] if group_shape[0] in (-1, len(rows)) else scale[:, None]
    inverse = torch.where(scale == 0, 0.0, 1 / scale)
    _encode(out.view(-1, out.shape[-1])[: len(rows)], rows * _spread(inverse, rows.shape))


def dynamic_scaled_fp8_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    scale.copy_(input.float().abs().max() / torch.finfo(out.dtype).max)
    static_scaled_fp8_quant(out, input, scale)


def dynamic_per_token_scaled_fp8_quant(
    out: Tensor, input: Tensor, scale: Tensor, scale_ub: Tensor | None
) -> None:
    largest = _rows(input).abs().amax(dim=1, keepdim=True)
    largest = largest if scale_ub is None else largest.minimum(scale_ub)
    own = scale.view(-1, 1)[: len(largest)]
    own.copy_((largest / torch.finfo(out.dtype).max).clamp(min=_LEAST_FP8_SCALE))
    _encode(out.view(-1, out.shape[-1])[: len(own)], _rows(input) / own)


def per_token_group_fp8_quant(
    input: Tensor,
    output_q: Tensor,
    output_s: Tensor,
    group_size: int,
    eps: float,
    fp8_min: float,
    fp8_max: float,
    scale_ue8m0: bool = False,
    dummy_is_scale_transposed: bool = False,
    dummy_is_tma_aligned: bool = False,
) -> None:
    """The last two only repeat what the strides of `output_s` say."""
    groups = input.float().unflatten(-1, (-1, group_size))
    scales = groups.abs().amax(dim=-1).clamp(min=eps) / fp8_max
    output_s.copy_(scales.clamp(min=1e-10).log2().ceil().exp2() if scale_ue8m0 else scales)
    output_q.copy_((groups / output_s[..., None]).clamp(fp8_min, fp8_max).flatten(-2))


def static_scaled_int8_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    _encode(out, input.float() / scale)


def dynamic_scaled_int8_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    rows = _rows(input)
    scales = scale.view(-1, 1).copy_(rows.abs().amax(dim=1, keepdim=True) / 127)
    _encode(out, torch.where(scales > 0, rows / scales, 0.0))


def cutlass_scaled_mm(
    out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor | None = None
) -> None:
    a_scales = a_scales.reshape(-1, 1) if a_scales.numel() in (1, len(a)) else a_scales
    b_scales = b_scales.reshape(1, -1) if b_scales.numel() in (1, b.shape[1]) else b_scales
    product = (a.float() * _spread(a_scales, a.shape)) @ (b.float() * _spread(b_scales, b.shape))
    out.copy_(product if bias is None else product + bias)


def fp8_fp4_gemm_nt(
    a: Tensor, sfa: Tensor, b: Tensor, sfb: Tensor, d: Tensor, disable_ue8m0_cast: bool = False
) -> None:
    """DeepGEMM's, as on Hopper. Later devices pack their scales into integers."""
    refuse("DeepGEMM", packed_values=not all(item.is_floating_point() for item in (a, sfa, b, sfb)))
    d.copy_((a.float() * _spread(sfa, a.shape)) @ (b.float() * _spread(sfb, b.shape)).T)
