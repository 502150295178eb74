"""The names under which torch_npu and the plugin's compiled extension offer their operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from ..missing import hollow, missing, provide
from .kernels import attention, cache, experts, fused_attention, layers, rotary, sampling

Kernels = Mapping[str, Callable[..., Any]]

TORCH_NPU: Kernels = {
    "npu_rms_norm": layers.rms_norm,
    "npu_add_rms_norm": layers.add_rms_norm,
    "npu_swiglu": layers.swiglu,
    "npu_format_cast": layers.format_cast,
    "npu_transpose_batchmatmul": layers.transpose_batchmatmul,
    "_npu_matmul_add_fp32": layers.matmul_add_fp32,
    "_npu_rotary_embedding": rotary.rotate_in_place,
    "npu_apply_rotary_pos_emb": rotary.apply_rotary_pos_emb,
    "npu_interleave_rope": rotary.interleave_rope,
    "_npu_reshape_and_cache": cache.reshape_and_cache,
    "_npu_reshape_and_cache_siso": cache.reshape_and_cache_siso,
    "npu_kv_rmsnorm_rope_cache": cache.kv_rmsnorm_rope_cache,
    "_npu_flash_attention": attention.flash_attention,
    "_npu_flash_attention_qlens": attention.flash_attention_qlens,
    "_npu_paged_attention": attention.paged_attention,
    "_npu_paged_attention_mla": attention.paged_attention_mla,
    "_npu_paged_attention_splitfuse": attention.paged_attention_splitfuse,
    "npu_fused_infer_attention_score": fused_attention.fused_infer_attention_score,
    "npu_fused_infer_attention_score_v2": fused_attention.fused_infer_attention_score_v2,
    "npu_attention_update": fused_attention.attention_update,
    "npu_moe_gating_top_k": experts.gating_top_k,
    "npu_moe_gating_top_k_softmax": experts.gating_top_k_softmax,
    "npu_moe_init_routing": experts.init_routing,
    "npu_moe_init_routing_v2": experts.init_routing_v2,
    "npu_moe_compute_expert_tokens": experts.compute_expert_tokens,
    "npu_grouped_matmul": experts.grouped_matmul,
    "npu_moe_finalize_routing": experts.finalize_routing,
    "npu_moe_token_permute": experts.token_permute,
    "npu_moe_token_unpermute": experts.token_unpermute,
    "npu_top_k_top_p": sampling.top_k_top_p,
}
ATB: Kernels = {
    "npu_paged_cache_load": cache.paged_cache_load,
    "npu_ring_mla": attention.ring_mla,
}
PLUGIN: Kernels = {
    "rotary_embedding": rotary.rotate_copies,
    "npu_add_rms_norm_bias": layers.add_rms_norm_bias,
    "moe_gating_top_k": experts.plugin_gating_top_k,
    "npu_moe_init_routing_custom": experts.init_routing_v2,
}
# Early releases register in vLLM's namespace, where vLLM takes any name that it finds for a CUDA kernel.
# So that one cannot be hollow, and what is lacking there is listed.
EARLY_PLUGIN: Kernels = {"rotary_embedding": rotary.rotate_copies}
_EARLY_LACKING = (
    "advance_step_flashattn_ascendc",
    "bgmv_expand",
    "bgmv_shrink",
    "get_masked_input_and_mask",
    "sgmv_expand",
    "sgmv_shrink",
    "weak_ref_tensor",
)


def fill_torch_npu(module: ModuleType) -> None:
    vars(module)["npu"] = torch.npu
    provide(module, TORCH_NPU)
    for submodule in ("atb", "_C._distributed_c10d"):
        import_module(f"torch_npu.{submodule}")
    hollow(module)


def fill_atb_loader(module: ModuleType) -> None:
    vars(module)["_register_atb_extensions"] = lambda: None
    hollow(module)


def fill_atb(module: ModuleType) -> None:
    provide(module, ATB)
    hollow(module)


def fill_extension(module: ModuleType) -> None:
    """Importing the extension registers its operators with PyTorch."""
    provide(torch.ops._C_ascend, PLUGIN)
    hollow(torch.ops._C_ascend)
    provide(torch.ops._C, EARLY_PLUGIN)
    for name in _EARLY_LACKING:
        setattr(torch.ops._C, name, missing(f"torch.ops._C.{name}"))
    _skip_shape_functions()
    hollow(module)


def _skip_shape_functions() -> None:
    """The plugin registers these too. Only compilers use them, and PyTorch knows none of ours."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        if library.ns not in ("_C", "_C_ascend") or dispatch_key != "Meta":
            register(library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl
