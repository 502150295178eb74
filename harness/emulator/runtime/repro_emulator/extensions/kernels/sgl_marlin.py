"""Marlin, with the arguments that sgl-kernel gives it."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from . import marlin, refuse
from .marlin import awq_marlin_repack

__all__ = ["awq_marlin_repack", "gptq_marlin_gemm", "gptq_marlin_repack"]


def gptq_marlin_repack(b_q_weight: Tensor, perm: Tensor, size_k: int, size_n: int, num_bits: int) -> Tensor:
    return marlin.gptq_marlin_repack(b_q_weight, size_k, size_n, num_bits, perm)


def gptq_marlin_gemm(
    a: Tensor,
    c: Tensor | None,
    b_q_weight: Tensor,
    b_scales: Tensor,
    global_scale: Tensor | None,
    b_zeros: Tensor | None,
    g_idx: Tensor | None,
    perm: Tensor | None,
    workspace: Tensor,
    b_q_type: Any,
    size_m: int,
    size_n: int,
    size_k: int,
    **choices: bool,
) -> Tensor:
    refuse("Marlin", global_scale=global_scale is not None)
    sizes = size_m, size_n, size_k
    return marlin.marlin_gemm(
        a, b_q_weight, b_scales, workspace, *sizes, b_q_type.id, c, None, b_zeros, g_idx, perm, **choices
    )
