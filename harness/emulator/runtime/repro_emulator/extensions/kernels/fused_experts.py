"""FlashInfer's mixture of experts for Hopper, whose caller has done the routing."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from . import refuse
from .activation import clamped

_SWIGLU, _RELU2, _GEGLU_TANH = "Swiglu", "Relu2", "GegluTanh"
_TILE = 32


def cute_dsl_fused_moe_bf16(
    x: Tensor,
    token_selected_experts: Tensor,
    token_final_scales: Tensor,
    w1_weight: Tensor,
    w2_weight: Tensor,
    num_experts: int,
    top_k: int,
    num_local_experts: int | None = None,
    local_expert_offset: int = 0,
    use_fused_finalize: bool = True,
    moe_output: Tensor | None = None,
    enable_pdl: bool = True,
    activation_type: int | None = None,
    swiglu_alpha: float = 1.0,
    swiglu_beta: float = 0.0,
    swiglu_limit: float = math.inf,
) -> Tensor:
    """The rows of a gated `w1_weight` are tiles of values and of gates, in turns."""
    from flashinfer.fused_moe.core import ActivationType

    kind = _SWIGLU if activation_type is None else ActivationType(activation_type).name
    refuse("FlashInfer's experts", **{kind: kind not in (_SWIGLU, _RELU2, _GEGLU_TANH)})
    total = torch.zeros_like(x, dtype=torch.float32)
    for number, (first, second) in enumerate(zip(w1_weight, w2_weight), start=local_expert_offset):
        inner = x.float() @ first.float().T
        if kind == _RELU2:
            inner = inner.relu().square()
        else:
            value, gate = (half.flatten(1) for half in inner.unflatten(1, (-1, 2, _TILE)).unbind(2))
            if kind == _SWIGLU:
                inner = clamped(gate, value, swiglu_limit, swiglu_alpha, swiglu_beta)
            else:
                inner = functional.gelu(gate, approximate="tanh") * value
        is_chosen = token_selected_experts == number
        share = torch.where(is_chosen, token_final_scales, 0.0).sum(dim=1, keepdim=True)
        total += torch.where(is_chosen.any(dim=1, keepdim=True), inner @ second.float().T * share, 0.0)
    return total.to(x.dtype) if moe_output is None else moe_output.copy_(total)
