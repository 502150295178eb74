"""Marlin, which multiplies by weights of 4 or 8 bits. Each operator allocates its result, then launches.

Only these kernels read the repacked weights, so their order within a tile is ours. The order of scales, zero
points and biases is the real one, because the engine's Python code makes it.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...pytorch.device import launch
from . import refuse

_TILE = 16
_FP4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_GROUPED = [column + 8 * row for column in range(8) for row in range(8)]
_SINGLE = [2 * pair + 8 * row + odd for pair in range(4) for row in range(4) for odd in range(2)]


def _unpack(words: Tensor, bits: int, *, interleaved: bool = False) -> Tensor:
    """Along the last dimension. An interleaved word has its even columns first."""
    values = (words[..., None] >> torch.arange(0, 32, bits, dtype=torch.int32)) & (2**bits - 1)
    return (values.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2) if interleaved else values).flatten(
        -2
    )


def _unshuffle(values: Tensor, order: list[int]) -> Tensor:
    return values.reshape(-1, len(order))[:, torch.tensor(order).argsort()].reshape(values.shape)


def repack(out: Tensor, weight: Tensor, perm: Tensor | None, bits: int, is_awq: bool) -> None:
    values = _unpack(weight, bits, interleaved=True) if is_awq else _unpack(weight.T, bits).T
    values = values[perm.long()] if perm is not None and perm.numel() else values
    tiles = values.unflatten(0, (-1, _TILE)).transpose(1, 2).reshape(*out.shape, -1)
    out.copy_((tiles.long() << torch.arange(0, 32, bits)).sum(dim=-1))


def gptq_marlin_repack(
    b_q_weight: Tensor,
    size_k: int,
    size_n: int,
    num_bits: int,
    perm: Tensor | None = None,
    is_a_8bit: bool = False,
) -> Tensor:
    refuse("Marlin", is_a_8bit=is_a_8bit)
    out = b_q_weight.new_empty(size_k // _TILE, size_n * num_bits // 2)
    launch(repack, out, b_q_weight, perm, num_bits, False)
    return out


def awq_marlin_repack(
    b_q_weight: Tensor, size_k: int, size_n: int, num_bits: int, is_a_8bit: bool = False
) -> Tensor:
    refuse("Marlin", is_a_8bit=is_a_8bit)
    out = b_q_weight.new_empty(size_k // _TILE, size_n * num_bits // 2)
    launch(repack, out, b_q_weight, None, num_bits, True)
    return out


def _product(
    a: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    scales: Tensor,
    zeros: Tensor | None,
    groups: Tensor | None,
    perm: Tensor | None,
    kind: int,
) -> Tensor:
    """`kind` is a ScalarType's id: 8 bits of exponent size, 8 of mantissa size, the sign, then the bias."""
    exponent, mantissa, offset = kind & 255, kind >> 8 & 255, kind >> 17 & 0xFFFFFFFF
    bits = exponent + mantissa + (kind >> 16 & 1)
    is_mxfp4 = exponent == 2 and "e8m0" in str(scales.dtype)
    refuse(
        "Marlin",
        this_type_of_weight=exponent not in (0, 4) and not is_mxfp4,
        quantised_inputs=a.element_size() != 2,
    )
    values = _unpack(packed, bits).unflatten(1, (-1, _TILE)).transpose(1, 2).flatten(0, 1)
    scales = _unshuffle(scales.float(), [0, 2, 1, 3]) if is_mxfp4 else scales
    factors = _unshuffle(scales, _GROUPED if len(scales) > 1 else _SINGLE).float()
    rows = torch.arange(len(values)) // (len(values) // len(scales))
    if groups is not None and perm is not None and groups.numel():
        a, rows = a[:, perm.long()], groups.long()
    if is_mxfp4:
        values = torch.tensor([*_FP4, *(-value for value in _FP4)])[values.long()]
    elif exponent:  # The engine has put the difference between the two types' exponents into the scales.
        factors = factors * 2.0 ** (8 - (128 if a.dtype == torch.bfloat16 else 16))
        values = values.to(torch.uint8).view(torch.float8_e4m3fn)
    elif zeros is not None and zeros.numel():
        values = values - _unshuffle(_unpack(zeros, bits, interleaved=True), _GROUPED)[rows]
    else:
        values = values - offset
    result: Tensor = a.float() @ (values.float() * factors[rows])
    return result if bias is None else result + _unshuffle(bias, _SINGLE).float()


def multiply(out: Tensor, *arguments: Any) -> None:
    out.copy_(_product(*arguments))


def marlin_gemm(
    a: Tensor,
    b_q_weight: Tensor,
    b_scales: Tensor,
    workspace: Tensor,
    size_m: int,
    size_n: int,
    size_k: int,
    b_type_id: int,
    c_or_none: Tensor | None = None,
    b_bias_or_none: Tensor | None = None,
    b_zeros_or_none: Tensor | None = None,
    g_idx_or_none: Tensor | None = None,
    perm_or_none: Tensor | None = None,
    has_zp: bool = True,
    is_zp_float: bool = False,
    is_k_full: bool = True,
    use_atomic_add: bool = False,
    use_fp32_reduce: bool = False,
) -> Tensor:
    """The last three choose how the real kernel works."""
    refuse("Marlin", is_zp_float=is_zp_float)
    out = a.new_empty(size_m, size_n) if c_or_none is None else c_or_none
    zeros = b_zeros_or_none if has_zp else None
    weight = b_q_weight, b_bias_or_none, b_scales, zeros, g_idx_or_none, perm_or_none
    launch(multiply, out, a, *weight, b_type_id)
    return out


def _multiply_fp8(out: Tensor, a: Tensor, packed: Tensor, scales: Tensor) -> None:
    values = _unpack(packed, 8).unflatten(1, (-1, _TILE)).transpose(1, 2).flatten(0, 1)
    weight = values.to(torch.uint8).view(torch.float8_e4m3fn).float()
    out.copy_(a.float() @ (weight * _unshuffle(scales, _SINGLE).float()))


def fp8_marlin_gemm(
    a: Tensor,
    b_q_weight: Tensor,
    b_scales: Tensor,
    workspace: Tensor,
    num_bits: int,
    size_m: int,
    size_n: int,
    size_k: int,
) -> Tensor:
    """Up to vLLM 0.8.5, for a card with no fp8 of its own. Each column has one plain scale."""
    out = a.new_empty(size_m, size_n)
    launch(_multiply_fp8, out, a, b_q_weight, b_scales)
    return out


def _multiply_experts(
    out: Tensor,
    a: Tensor,
    weights: tuple[Tensor | None, ...],
    order: Tensor,
    owners: Tensor,
    total: Tensor,
    factors: Tensor | None,
    block_size: int,
    top_k: int,
    kind: int,
) -> None:
    choices = order[: int(total)].long()
    experts = owners[: len(choices) // block_size].repeat_interleave(block_size)
    for expert in experts[experts >= 0].unique().tolist():
        rows = choices[(experts == expert) & (choices < len(out))]
        own: list[Any] = [item[expert] if item is not None and item.numel() else None for item in weights]
        result = _product(a[rows // top_k], own[0], own[1], own[2], own[3], own[4], own[5], kind)
        out[rows] = (result if factors is None else result * factors.flatten()[rows, None]).to(out.dtype)


def moe_wna16_marlin_gemm(
    a: Tensor,
    c_or_none: Tensor | None,
    b_q_weight: Tensor,
    b_scales: Tensor,
    b_zeros_or_none: Tensor | None,
    workspace: Tensor,
    sorted_token_ids: Tensor,
    expert_ids: Tensor,
    num_tokens_past_padded: Tensor,
    topk_weights: Tensor,
    moe_block_size: int,
    top_k: int,
    mul_topk_weights: bool,
    b_type_id: int,
    size_m: int,
    size_n: int,
    size_k: int,
    is_zp_float: bool,
    b_bias_or_none: Tensor | None = None,
    g_idx_or_none: Tensor | None = None,
    perm_or_none: Tensor | None = None,
    **scheduling: Any,
) -> Tensor:
    """One row of the result for each of a token's experts."""
    used = {name: isinstance(value, Tensor) for name, value in scheduling.items()}
    refuse("Marlin", is_zp_float=is_zp_float, **used)
    out = a.new_empty(size_m * top_k, size_n) if c_or_none is None else c_or_none
    weights = b_q_weight, b_bias_or_none, b_scales, b_zeros_or_none, g_idx_or_none, perm_or_none
    routing = sorted_token_ids, expert_ids, num_tokens_past_padded, topk_weights if mul_topk_weights else None
    launch(_multiply_experts, out, a, weights, *routing, moe_block_size, top_k, b_type_id)
    return out
