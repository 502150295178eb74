"""What SGLang needs of an emulated GPU. These tables join those of `cuda`, and their paths start there."""

# SGLang then defaults to its Triton attention and its PyTorch sampler.
VARIABLES = {"SGLANG_IS_FLASHINFER_AVAILABLE": "false"}

PATCHED = {
    "sglang.srt.distributed.device_communicators.pynccl": ".nccl:patch_communicator",
    "sglang.srt.utils": "..sglang.kernels:patch_memory_query",
}

REPLACED = {
    "sgl_kernel": "..sglang.kernels:fill",
    "sgl_kernel.*": "..missing:hollow",
    "deep_gemm": "..missing:hollow",
    "deep_gemm.*": "..missing:hollow",
    "flashinfer": "..missing:hollow",
    "flashinfer.*": "..missing:hollow",
}

# SGLang imports these whether it uses them or not. vLLM would take their presence as a reason to use them.
ONLY_BESIDE = {"deep_gemm": "sglang", "flashinfer": "sglang"}
