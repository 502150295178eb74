"""What SGLang needs of an emulated GPU. These tables join those of `cuda`, and their paths start there."""

VARIABLES = {
    # SGLang then defaults to its Triton attention and its PyTorch sampler.
    "SGLANG_IS_FLASHINFER_AVAILABLE": "false",
    # It would ask NVML for these. The device has no confidential mode, and belongs to no NUMA node.
    "SGLANG_FORCE_CONFIDENTIAL_COMPUTE": "false",
    "SGLANG_AUTO_NUMA_BIND": "false",
}

PATCHED = {
    "sglang": "..sglang.metadata:patch",
    "sglang.srt.distributed.device_communicators.pynccl": ".nccl:patch_communicator",
    "sglang.srt.utils": "..sglang.kernels:patch_memory_query",
    "sglang.srt.utils.common": "..sglang.kernels:patch_memory_query",
    "sglang.srt.utils.device": "..sglang.kernels:patch_memory_query",
    "sglang.kernels.jit.utils.compile.loader": "..sglang.compiler:patch",
}

# SGLang imports these whether it uses them or not. vLLM would take their presence as a reason to use them.
ONLY_BESIDE = dict.fromkeys(("deep_ep", "deep_gemm", "flash_mla", "flashinfer", "sgl_fa3"), "sglang")

REPLACED = {
    "sgl_kernel": "..sglang.kernels:fill",
    "sgl_kernel.utils": "..sglang.kernels:fill_utils",
    "sgl_kernel.*": "..missing:hollow",
    # Where the host has nvcc, importing it compiles for minutes. Host tensors go to xgrammar's CPU kernel.
    "xgrammar.kernels.apply_token_bitmask_inplace_cuda": "..missing:hollow",
    **{pattern: "..missing:hollow" for name in ONLY_BESIDE for pattern in (name, f"{name}.*")},
}
