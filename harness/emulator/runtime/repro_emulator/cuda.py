"""An emulated NVIDIA GPU: which modules are patched or replaced, and by what."""

VARIABLES: dict[str, str] = {}

_VLLM = ("vllm._C", "vllm._C_stable_libtorch", "vllm._moe_C", "vllm._moe_C_stable_libtorch")
_FLASH_ATTENTION = [
    f"vllm.vllm_flash_attn.{name}" for name in ("vllm_flash_attn_c", "_vllm_fa2_C", "_vllm_fa3_C")
]
_DEEPSEEK = [
    f"vllm.models.deepseek_v4.nvidia.ops.{name}_cutedsl"
    for name in ("dequant_gather_k", "fused_indexer_q", "sparse_attn_compress")
]
_SGLANG_JIT = [
    f"sglang.{name}"
    for name in ("jit_kernel.utils", "kernels.jit.utils.compile", "kernels.jit.utils.compile.loader")
]

PATCHED = {
    "torch": "..pytorch.cuda:patch",
    "cuda.bindings.runtime": "..vendor.cuda.bindings:patch",
    "triton": "..compilers.triton_interpreter:patch",
    **dict.fromkeys(
        (*_VLLM, *_FLASH_ATTENTION, "vllm._flashmla_C", "vllm.third_party.deep_gemm._C"),
        "..extensions.vllm:patch",
    ),
    "vllm_flash_attn.flash_attn_interface": "..extensions.attention_libraries:patch_flash_attention",
    "vllm.vllm_flash_attn.flash_attn_interface": "..extensions.attention_libraries:patch_flash_attention",
    "vllm.vllm_flash_attn.cute.interface": "..extensions.attention_libraries:patch_flash_attention_4",
    "vllm.model_executor.kernels.linear.cute_dsl.ll_bf16": "..extensions.vllm_languages:patch_router_product",
    "vllm.model_executor.kernels.mhc.tilelang_kernels": "..extensions.vllm_languages:patch_hyper_connections",
    **dict.fromkeys(_DEEPSEEK, "..extensions.vllm_languages:patch_deepseek"),
    "flashinfer": "..extensions.flashinfer:patch_package",
    "flashinfer.jit.cubin_loader": "..extensions.flashinfer:patch_downloads",
    "flashinfer.jit.core": "..extensions.flashinfer:patch_compiler",
    **dict.fromkeys(("flashinfer.norm", "flashinfer.rope"), "..extensions.flashinfer:patch_layers"),
    "flashinfer.cascade": "..extensions.flashinfer:patch_cascade",
    "flashinfer.gdn_prefill": "..extensions.flashinfer:patch_delta_rule",
    "flashinfer.sampling": "..extensions.flashinfer:patch_sampling",
    **{f"{name}._api": "..vendor.nixl:patch" for name in ("nixl", "nixl_cu12", "nixl_cu13")},
    "sglang": "..engines.sglang:patch",
    **dict.fromkeys(_SGLANG_JIT, "..extensions.sglang_jit:patch"),
    "torch_memory_saver": "..engines.sglang:patch_memory_saver",
    "xformers.ops.fmha": "..extensions.attention_libraries:patch_xformers",
}

# These are replaced only in a package that is built from source, which has none of them.
UNBUILT = {
    **dict.fromkeys(_VLLM, "..extensions.vllm_unbuilt:fill"),
    **dict.fromkeys(_FLASH_ATTENTION, "..extensions.vllm_unbuilt:fill_flash_attention"),
}

# SGLang imports these whether it uses them or not. vLLM would take their presence as a reason to use them.
ONLY_BESIDE = dict.fromkeys(("deep_ep", "deep_gemm", "flash_mla", "flashinfer", "sgl_fa3"), "sglang")

REPLACED = {
    "sgl_kernel": "..extensions.sgl_kernel:fill",
    "sgl_kernel.allreduce": "..extensions.sgl_kernel:fill_all_reduce",
    "sgl_kernel.utils": "..extensions.sgl_kernel:fill_utils",
    "sgl_kernel.scalar_type": "..extensions.sgl_kernel:fill_scalar_types",
    "sgl_kernel.flash_attn": "..extensions.sgl_kernel:fill_attention",
    "sgl_kernel.*": "..extensions.sgl_kernel:fill_part",
    **{pattern: "..missing:hollow" for name in ONLY_BESIDE for pattern in (name, f"{name}.*")},
    **dict.fromkeys(("deep_gemm", "deep_gemm.jit.compiler"), "..extensions.sgl_kernel:fill_deep_gemm"),
    **dict.fromkeys(("flashinfer.norm", "flashinfer.activation"), "..extensions.sgl_kernel:fill_part"),
    "flashinfer.fused_moe": "..extensions.sgl_kernel:fill_routing",
    "flashinfer.sampling": "..extensions.flashinfer:fill_sampling",
    "sgl_fa3": "..extensions.sgl_kernel:fill_attention",
    "mooncake": "..missing:hollow",
    "mooncake.*": "..missing:hollow",
    "mooncake.engine": "..vendor.mooncake:fill",
    "xgrammar.kernels.apply_token_bitmask_inplace_cuda": "..extensions.xgrammar:fill",
    "pyairports": "..missing:hollow",
    "pyairports.airports": "..engines.airports:fill",
}
