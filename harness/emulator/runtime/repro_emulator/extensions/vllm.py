"""vLLM's compiled extensions. They load as released, and these kernels take the place of theirs.

An operator that is not listed runs its own C++. That serves where it only asks or makes a view, and is a lack
as soon as it launches a kernel.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType

from ..pytorch import device
from . import schemas
from .kernels import (
    activation,
    cache,
    embedding,
    flash_attention,
    gated_delta,
    hyper_connections,
    indexer,
    marlin,
    moe,
    norm,
    paged_attention,
    penalties,
    rotary,
    scaled,
    sparse_attention,
    steps,
)

_CORE: schemas.Kernels = {
    "silu_and_mul": activation.silu_and_mul,
    "gelu_and_mul": activation.gelu_and_mul,
    "gelu_tanh_and_mul": activation.gelu_tanh_and_mul,
    "gelu_new": activation.gelu_tanh,
    "gelu_fast": activation.gelu_tanh,
    "gelu_quick": activation.gelu_quick,
    "relu_squared": activation.relu_squared,
    "mul_and_silu": activation.mul_and_silu,
    "silu_and_mul_with_clamp": activation.silu_and_mul_with_clamp,
    "swigluoai_and_mul": activation.swigluoai_and_mul,
    "vocab_parallel_embedding": embedding.vocab_parallel_embedding,
    "gdn_prefill_conv": gated_delta.gdn_prefill_conv,
    "fused_gdn_decode_post_conv_mtp": gated_delta.fused_gdn_decode_post_conv_mtp,
    "rotary_embedding_out": rotary.rotary_embedding_out,
    "rms_norm": norm.rms_norm,
    "fused_add_rms_norm": norm.fused_add_rms_norm,
    "rotary_embedding": rotary.rotary_embedding,
    "paged_attention_v1": paged_attention.paged_attention_v1,
    "paged_attention_v2": paged_attention.paged_attention_v2,
    "advance_step": steps.advance_step,
    "advance_step_flashattn": steps.advance_step,
    "apply_repetition_penalties_": penalties.apply_repetition_penalties,
    "moe_align_block_size": moe.moe_align_block_size,
    "fused_kimi_k3_mla_decode_q_concat_kv_cache_insert": cache.join_query_and_cache_mla,
    "fused_kimi_k3_mla_key_concat_kv_cache_insert": cache.join_key_and_cache_mla,
    "static_scaled_fp8_quant": scaled.static_scaled_fp8_quant,
    "dynamic_scaled_fp8_quant": scaled.dynamic_scaled_fp8_quant,
    "dynamic_per_token_scaled_fp8_quant": scaled.dynamic_per_token_scaled_fp8_quant,
    "per_token_group_fp8_quant": scaled.per_token_group_fp8_quant,
    "static_scaled_int8_quant": scaled.static_scaled_int8_quant,
    "dynamic_scaled_int8_quant": scaled.dynamic_scaled_int8_quant,
    "cutlass_scaled_mm": scaled.cutlass_scaled_mm,
    "top_k_per_row_prefill": indexer.top_k_per_row_prefill,
    "top_k_per_row_decode": indexer.top_k_per_row_decode,
    "persistent_topk": indexer.top_k_of_prefixes,
    "cooperative_topk": indexer.top_k_of_prefixes,
}
KERNELS: Mapping[str, schemas.Kernels] = {
    "_C": _CORE,
    "_C_cache_ops": {
        "reshape_and_cache": cache.reshape_and_cache,
        "reshape_and_cache_flash": cache.reshape_and_cache_flash,
        "concat_and_cache_mla": cache.concat_and_cache_mla,
        "copy_blocks": cache.copy_blocks,
        "indexer_k_quant_and_cache": indexer.indexer_k_quant_and_cache,
        "cp_gather_indexer_k_quant_cache": indexer.cp_gather_indexer_k_quant_cache,
    },
    "deep_gemm": {
        "fp8_fp4_gemm_nt": scaled.fp8_fp4_gemm_nt,
        "tf32_hc_prenorm_gemm": hyper_connections.project,
    },
    "_moe_C": {
        "topk_softmax": moe.topk_softmax,
        "topk_sigmoid": moe.topk_sigmoid,
        "topk_softplus_sqrt": moe.topk_softplus_sqrt,
        "moe_align_block_size": moe.moe_align_block_size,
        "moe_sum": moe.moe_sum,
    },
}
_FLASH_ATTENTION_2: schemas.Kernels = {
    "varlen_fwd": flash_attention.varlen_fwd,
    "fwd_kvcache": flash_attention.fwd_kvcache,
}
HOST_CODE: Mapping[str, schemas.Kernels] = {
    "_C": {
        "gptq_marlin_repack": marlin.gptq_marlin_repack,
        "awq_marlin_repack": marlin.awq_marlin_repack,
        "gptq_marlin_gemm": marlin.marlin_gemm,
        "fp8_marlin_gemm": marlin.fp8_marlin_gemm,
        "marlin_gemm": marlin.marlin_gemm,
        "fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert": sparse_attention.turn_and_store,
    },
    "_flashmla_C": {
        "sparse_prefill_fwd": sparse_attention.sparse_prefill_fwd,
        "sparse_decode_fwd": sparse_attention.sparse_decode_fwd,
    },
    "_moe_C": {"grouped_topk": moe.grouped_topk, "moe_wna16_marlin_gemm": marlin.moe_wna16_marlin_gemm},
    "deep_gemm": {
        "fp8_fp4_mqa_logits": indexer.fp8_fp4_mqa_logits,
        "fp8_fp4_paged_mqa_logits": indexer.fp8_fp4_paged_mqa_logits,
        "get_paged_mqa_logits_metadata": indexer.get_paged_mqa_logits_metadata,
    },
    "vllm_flash_attn_c": _FLASH_ATTENTION_2,
    "_vllm_fa2_C": _FLASH_ATTENTION_2,
    "_vllm_fa3_C": {
        "fwd": flash_attention.fwd,
        "get_scheduler_metadata": flash_attention.get_scheduler_metadata,
    },
}


def patch(module: ModuleType) -> None:
    """Importing an extension registers its operators with PyTorch."""
    for namespace in {*KERNELS, *HOST_CODE}:
        schemas.bind(namespace, KERNELS.get(namespace, {}), host_code=HOST_CODE.get(namespace))
    # Up to 0.4.3 they are pybind modules, whose functions have no schemas and whose arguments have no names.
    for attribute, namespace in (("ops", "_C"), ("cache_ops", "_C_cache_ops"), ("", "_moe_C")):
        owner = getattr(module, attribute, None) if attribute else module
        for name, kernel in KERNELS[namespace].items():
            if hasattr(owner, name):
                setattr(owner, name, device.kernel(f"torch.ops.{namespace}.{name}", kernel))
