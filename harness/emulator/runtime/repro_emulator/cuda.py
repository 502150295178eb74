"""An emulated NVIDIA GPU: which modules are patched or replaced, and by what."""

from .. import sglang

NAME = "Emulated GPU"
CAPABILITY = (8, 0)

VARIABLES = {
    "TRITON_INTERPRET": "1",
    **sglang.VARIABLES,
}

PATCHED = {
    "ctypes": ".nvml:patch_ctypes",
    "torch": ".torch_cuda:patch",
    "triton": ".triton_interpreter:patch",
    "vllm.triton_utils.libentry": ".triton_interpreter:patch_launch_cache",
    "xformers.ops.fmha": ".attention_libraries:patch_xformers",
    "vllm_flash_attn.flash_attn_interface": ".attention_libraries:patch_flash_attention",
    "vllm.vllm_flash_attn.flash_attn_interface": ".attention_libraries:patch_flash_attention",
    "vllm.distributed.device_communicators.pynccl": ".nccl:patch_communicator",
    "vllm.distributed.device_communicators.pynccl_utils": ".nccl:patch_graph_communicator",
    "vllm.model_executor.parallel_utils.pynccl_utils": ".nccl:patch_graph_communicator",
    **sglang.PATCHED,
}

REPLACED = {
    "vllm._C": ".vllm_kernels:fill_core",
    "vllm._C_stable_libtorch": ".vllm_kernels:fill_core",
    "vllm._moe_C": ".vllm_kernels:fill_moe",
    "vllm._moe_C_stable_libtorch": ".vllm_kernels:fill_moe",
    "vllm.cumem_allocator": "..missing:hollow",
    "vllm.vllm_flash_attn._vllm_fa2_C": ".vllm_kernels:fill_empty",
    "vllm.vllm_flash_attn._vllm_fa3_C": ".vllm_kernels:fill_empty",
    "pyairports": "..missing:hollow",
    "pyairports.airports": ".airports:fill",
    **sglang.REPLACED,
}

ONLY_BESIDE = {**sglang.ONLY_BESIDE}
