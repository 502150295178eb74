"""An emulated Ascend 910B: which modules are patched or replaced, and by what."""

NAME = "Emulated Ascend910B"
SOC_VERSION = 221

VARIABLES: dict[str, str] = {}

PATCHED = {"torch": ".torch_npu:patch_torch"}

REPLACED = {
    "torch_npu": ".torch_npu:fill",
    "torch_npu.op_plugin.atb._atb_ops": ".torch_npu:fill_atb",
    "torch_npu.*": "..missing:hollow",
    "torchair": "..missing:hollow",
    "torchair.*": "..missing:hollow",
    "acl": "..missing:hollow",
    "acl.*": "..missing:hollow",
    "llm_datadist": ".datadist:fill",
    "vllm_ascend.vllm_ascend_C": "..missing:hollow",
    "vllm_ascend.worker.model_runner_v1": ".model_runner:fill",
}

ONLY_BESIDE: dict[str, str] = {}
