"""Quantisation to 8-bit integers, and their products."""

from __future__ import annotations

from typing import Union

import torch
from torch import Tensor

from ..kernels import refuse
from . import shaped
from .layers import add_rms_norm, like

# Later releases declare a type as an int, so that it can name types that PyTorch lacks.
Type = Union[torch.dtype, int, None]
_TYPES = {
    1: torch.int8,
    3: torch.int32,
    5: torch.float16,
    6: torch.float32,
    12: torch.qint8,
    15: torch.bfloat16,
}


def dtype_of(given: Type, default: torch.dtype) -> torch.dtype:
    refuse("quantisation", **{f"type {given}": isinstance(given, int) and given not in _TYPES})
    return _TYPES[given] if isinstance(given, int) else given or default


def _to_int8(values: Tensor, wanted: Type = None) -> Tensor:
    refuse(
        "quantisation", **{f"type {wanted}": dtype_of(wanted, torch.int8) not in (torch.int8, torch.qint8)}
    )
    return values.round().clamp(-128, 127).to(torch.int8)


@shaped(lambda input: like(input, torch.int8))
def quantize(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: Type, axis: int, div_mode: bool
) -> Tensor:
    refuse("npu_quantize", axis=axis not in (-1, input.dim() - 1) and scales.numel() > 1)
    scaled = input.float() / scales.float() if div_mode else input.float() * scales.float()
    return _to_int8(scaled if zero_points is None else scaled + zero_points.float(), dtype)


def _by_token(input: Tensor) -> tuple[Tensor, Tensor]:
    return like(input, torch.int8), input.new_empty(input.shape[:-1], dtype=torch.float32)


@shaped(_by_token)
def dynamic_quant(input: Tensor, smooth_scales: Tensor | None, dst_type: Type) -> tuple[Tensor, Tensor]:
    """Each token is scaled so that its largest magnitude becomes 127."""
    values = input.float() if smooth_scales is None else input.float() * smooth_scales.float()
    scales = values.abs().amax(dim=-1, keepdim=True) / 127
    return _to_int8(values / scales.masked_fill(scales == 0, 1), dst_type), scales.squeeze(-1)


@shaped(lambda x1: (like(x1, torch.int8), like(x1, torch.int8), like(x1)))
def add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    epsilon: float,
    div_mode: bool,
    beta: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The second result is for a second set of scales, and is left unwritten."""
    out, _, total = add_rms_norm(x1, x2, gamma, beta, epsilon)
    return quantize(out, scales1, zero_points1, None, -1, div_mode), torch.zeros_like(out), total


def _product(x1: Tensor, x2: Tensor, output_dtype: Type) -> Tensor:
    return x1.new_empty((*x1.shape[:-1], x2.shape[-1]), dtype=dtype_of(output_dtype, torch.int8))


@shaped(_product)
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: Type,
) -> Tensor:
    """An integer bias is added before scaling, and any other after. An int64 scale holds a float's bits."""
    refuse(
        "npu_quant_matmul",
        types_other_than_int8=x1.dtype != torch.int8 or x2.dtype != torch.int8,
        an_integer_result=not dtype_of(output_dtype, torch.int8).is_floating_point,
    )
    out = x1.double() @ x2.double()
    if bias is not None and not bias.is_floating_point():
        out += bias
    out *= scale.int().view(torch.float32) if scale.dtype == torch.int64 else scale
    if pertoken_scale is not None:
        out *= pertoken_scale.view(*x1.shape[:-1], 1)
    return out + bias if bias is not None and bias.is_floating_point() else out
