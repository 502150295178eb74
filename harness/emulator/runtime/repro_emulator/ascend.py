"""An emulated Ascend 910B: which modules are patched or replaced, and by what."""

NAME = "Emulated Ascend910B"
SOC_VERSION = 221

VARIABLES = {"TRITON_INTERPRET": "1"}

PATCHED = {"torch": ".torch_npu:patch_torch", "triton": ".triton_ascend:patch"}

REPLACED = {
    "torch_npu": ".operators:fill_torch_npu",
    "torch_npu._C._distributed_c10d": ".hccl:fill_bindings",
    "torch_npu.atb": ".operators:fill_atb",
    "torch_npu.op_plugin.atb._atb_ops": ".operators:fill_atb_loader",
    "torch_npu.*": "..missing:hollow",
    "torchair": ".torchair:fill",
    "torchair.*": "..missing:hollow",
    "acl": "..missing:hollow",
    "acl.*": "..missing:hollow",
    "triton.language.extra.cann": "..missing:hollow",
    "triton.language.extra.cann.extension": "..missing:hollow",
    "llm_datadist": ".datadist:fill",
    "vllm_ascend.vllm_ascend_C": ".operators:fill_extension",
}

ONLY_BESIDE: dict[str, str] = {}
