"""The same kernels in sgl-kernel's calling convention: the input first, and the output returned."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from . import activation, moe, norm, refuse, rotary, scaled
from .attention import merge
from .convolution import causal_conv1d_fwd, causal_conv1d_update
from .draft_trees import (
    build_tree_kernel_efficient,
    reconstruct_indices_from_tree_mask,
    tree_speculative_sampling_target_only,
    verify_tree_greedy,
)

__all__ = [
    "apply_rope_with_cos_sin_cache_inplace",
    "bmm_fp8",
    "build_tree_kernel_efficient",
    "causal_conv1d_fwd",
    "causal_conv1d_update",
    "concat_mla_k",
    "fp8_blockwise_scaled_mm",
    "fp8_scaled_mm",
    "fused_add_rmsnorm",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "gemma_fused_add_rmsnorm",
    "gemma_rmsnorm",
    "int8_scaled_mm",
    "merge_state_v2",
    "moe_align_block_size",
    "moe_sum_reduce",
    "reconstruct_indices_from_tree_mask",
    "rmsnorm",
    "sgl_per_token_group_quant_fp8",
    "sgl_per_token_quant_fp8",
    "silu_and_mul",
    "topk_softmax",
    "tree_speculative_sampling_target_only",
    "verify_tree_greedy",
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


class FusedSetKVBufferArg(NamedTuple):
    """Where the rotary embedding also stores its keys, and these values."""

    value: Tensor
    k_buffer: Tensor
    v_buffer: Tensor
    k_scale: float | None
    v_scale: float | None
    cache_loc: Tensor


def apply_rope_with_cos_sin_cache_inplace(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    fused_set_kv_buffer_arg: FusedSetKVBufferArg | None = None,
) -> None:
    rotary.rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox)
    if (store := fused_set_kv_buffer_arg) is not None:
        refuse("the rotary embedding", cache_scales=store.k_scale is not None or store.v_scale is not None)
        store.k_buffer[store.cache_loc] = key.flatten(1)
        store.v_buffer[store.cache_loc] = store.value.flatten(1)


def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Tensor,
    experts_ids: Tensor,
    num_tokens_post_pad: Tensor,
    scratch: Tensor,
    pads: Tensor | bool = False,
    ignore_invalid_expert: bool = False,
) -> None:
    """Early releases have more scratch space in place of `pads`, and no group for absent experts."""
    given = topk_ids, num_experts, block_size, sorted_token_ids, experts_ids, num_tokens_post_pad
    if isinstance(pads, Tensor):
        moe.moe_align_block_size(*given)
    else:
        moe.align_with_absent(*given, ignore_invalid_expert)


def topk_softmax(
    topk_weights: Tensor,
    topk_ids: Tensor,
    gating_output: Tensor,
    renormalize: bool = False,
    moe_softcapping: float = 0.0,
    correction_bias: Tensor | None = None,
) -> None:
    refuse("topk_softmax", softcapping=moe_softcapping != 0, correction_bias=correction_bias is not None)
    moe.topk_softmax(topk_weights, topk_ids, torch.empty_like(topk_ids), gating_output, renormalize)


def moe_sum_reduce(input_tensor: Tensor, output_tensor: Tensor, routed_scaling_factor: float) -> None:
    output_tensor.copy_(input_tensor.float().sum(dim=1) * routed_scaling_factor)


def concat_mla_k(k: Tensor, k_nope: Tensor, k_rope: Tensor) -> None:
    k.copy_(torch.cat((k_nope, k_rope.expand(-1, k.shape[1], -1)), dim=-1))


def merge_state_v2(v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor) -> tuple[Tensor, Tensor]:
    """Attention over two sets of keys, from the output and the log-sum-exp of each. An empty set has inf."""
    sums = [part.float().nan_to_num(torch.nan, -torch.inf, -torch.inf) for part in (s_a, s_b)]
    return merge(sums, (v_a, v_b))


def sgl_per_token_quant_fp8(input: Tensor, output_q: Tensor, output_s: Tensor) -> None:
    scaled.dynamic_per_token_scaled_fp8_quant(output_q, input, output_s, None)


def fp8_scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scales_a: Tensor,
    scales_b: Tensor,
    out_dtype: torch.dtype,
    bias: Tensor | None = None,
) -> Tensor:
    out = mat_a.new_empty(len(mat_a), mat_b.shape[1], dtype=out_dtype)
    scaled.cutlass_scaled_mm(out, mat_a, mat_b, scales_a, scales_b, bias)
    return out


int8_scaled_mm = fp8_scaled_mm


def sgl_per_token_group_quant_fp8(
    input: Tensor,
    output_q: Tensor,
    output_s: Tensor,
    group_size: int,
    eps: float,
    fp8_min: float,
    fp8_max: float,
    scale_ue8m0: bool = False,
    enable_v2: bool | None = None,
) -> None:
    """The last only chooses between two kernels."""
    refuse("sgl_per_token_group_quant_fp8", packed_scales=scale_ue8m0)
    scaled.per_token_group_fp8_quant(input, output_q, output_s, group_size, eps, fp8_min, fp8_max)


def bmm_fp8(A: Tensor, B: Tensor, A_scale: Tensor, B_scale: Tensor, dtype: torch.dtype) -> Tensor:
    return (A.float() @ B.float() * A_scale * B_scale).to(dtype)


def fp8_blockwise_scaled_mm(
    mat_a: Tensor, mat_b: Tensor, scales_a: Tensor, scales_b: Tensor, out_dtype: torch.dtype
) -> Tensor:
    """A scale is for 128 values of a row of `mat_a`, or for 128 by 128 of `mat_b`."""
    inner, columns = (torch.arange(size) // 128 for size in mat_b.shape)
    return ((mat_a.float() * scales_a[:, inner]) @ (mat_b.float() * scales_b[inner][:, columns])).to(
        out_dtype
    )
