"""The same kernels in sgl-kernel's calling convention: the input first, and the output returned."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from . import activation, moe, norm, rotary

__all__ = [
    "apply_rope_with_cos_sin_cache_inplace",
    "fused_add_rmsnorm",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "gemma_fused_add_rmsnorm",
    "gemma_rmsnorm",
    "moe_align_block_size",
    "rmsnorm",
    "silu_and_mul",
]


def _gated(kernel: Callable[[Tensor, Tensor], None]) -> Callable[..., Tensor]:
    def gated(input: Tensor, out: Tensor | None = None) -> Tensor:
        if out is None:
            out = input.new_empty(*input.shape[:-1], input.shape[-1] // 2)
        kernel(out, input)
        return out

    return gated


silu_and_mul = _gated(activation.silu_and_mul)
gelu_and_mul = _gated(activation.gelu_and_mul)
gelu_tanh_and_mul = _gated(activation.gelu_tanh_and_mul)


def _norm(centre: float) -> Callable[..., Tensor]:
    def normalise(
        input: Tensor, weight: Tensor, eps: float = 1e-6, out: Tensor | None = None, enable_pdl: object = None
    ) -> Tensor:
        if out is None:
            out = torch.empty_like(input)
        norm.rms_norm(out, input, centre + weight.float(), eps)
        return out

    return normalise


def _norm_of_sum(centre: float) -> Callable[..., None]:
    def normalise(
        input: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6, enable_pdl: object = None
    ) -> None:
        norm.fused_add_rms_norm(input, residual, centre + weight.float(), eps)

    return normalise


# FlashInfer has these too. Gemma stores its weights less one, and `enable_pdl` only overlaps launches.
rmsnorm, fused_add_rmsnorm = _norm(0.0), _norm_of_sum(0.0)
gemma_rmsnorm, gemma_fused_add_rmsnorm = _norm(1.0), _norm_of_sum(1.0)


def apply_rope_with_cos_sin_cache_inplace(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
) -> None:
    rotary.rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)


def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Tensor,
    experts_ids: Tensor,
    num_tokens_post_pad: Tensor,
    token_cnts_buffer: Tensor,
    cumsum_buffer: Tensor,
) -> None:
    """The two buffers are the real kernel's scratch space."""
    moe.moe_align_block_size(
        topk_ids, num_experts, block_size, sorted_token_ids, experts_ids, num_tokens_post_pad
    )
