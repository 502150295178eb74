"""An emulated Ascend NPU: which modules are patched or replaced, and by what."""

VARIABLES: dict[str, str] = {}

PATCHED = {
    "torch": "..vendor.ascend.torch_npu:autoload",
    "torch._dynamo": "..vendor.ascend.torch_npu:register_with_dynamo",
    "torch.utils._triton": "..vendor.ascend.torch_npu:patch_triton_check",
    "triton": "..compilers.triton_ascend:patch",
    "vllm_ascend._build_info": "..engines.vllm_ascend:patch_build_info",
}

REPLACED = {
    "torch_npu": "..vendor.ascend.torch_npu:fill",
    "torch_npu._C": "..vendor.ascend.torch_npu:fill_bindings",
    "torch_npu._C._distributed_c10d": "..vendor.ascend.hccl:fill_bindings",
    "torch_npu.atb": "..extensions.ascend:fill_atb",
    "torch_npu.op_plugin.atb._atb_ops": "..vendor.ascend.torch_npu:fill_atb_loader",
    "torch_npu.*": "..missing:hollow",
    "torchair": "..vendor.ascend.torchair:fill",
    "torchair.*": "..vendor.ascend.torchair:fill_part",
    "npugraph_ex": "..vendor.ascend.torchair:fill",
    "npugraph_ex.*": "..vendor.ascend.torchair:fill_part",
    "acl": "..missing:hollow",
    "acl.rt": "..pytorch.npu_sleep:fill_runtime",
    "acl.*": "..missing:hollow",
    "triton.language.extra.cann": "..missing:hollow",
    "triton.language.extra.cann.extension": "..compilers.triton_ascend_language:fill_extension",
    "mooncake": "..missing:hollow",
    "mooncake.*": "..missing:hollow",
    "mooncake.engine": "..vendor.mooncake:fill",
    "llm_datadist": "..vendor.ascend.datadist:fill",
    "vllm_ascend.vllm_ascend_C": "..extensions.ascend:fill_extension",
}

ONLY_BESIDE: dict[str, str] = {}
