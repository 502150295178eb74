"""vLLM's compiled extensions.

Up to 0.4.3 they are pybind modules (`vllm._C.ops.NAME`). Later, importing them registers operators with
PyTorch (`torch.ops._C.NAME`). Both forms are offered, so no version is asked for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

import torch

from ..kernels import activation, cache, moe, norm, paged_attention, penalties, rotary
from ..missing import hollow, provide

Kernels = Mapping[str, Callable[..., Any]]

CORE: Kernels = {
    "silu_and_mul": activation.silu_and_mul,
    "gelu_and_mul": activation.gelu_and_mul,
    "gelu_tanh_and_mul": activation.gelu_tanh_and_mul,
    "gelu_new": activation.gelu_tanh,
    "gelu_fast": activation.gelu_tanh,
    "rms_norm": norm.rms_norm,
    "fused_add_rms_norm": norm.fused_add_rms_norm,
    "rotary_embedding": rotary.rotary_embedding,
    "paged_attention_v1": paged_attention.paged_attention_v1,
    "paged_attention_v2": paged_attention.paged_attention_v2,
    "get_cuda_view_from_cpu_tensor": cache.view_from_device,
    "apply_repetition_penalties_": penalties.apply_repetition_penalties,
}
CACHE: Kernels = {
    "reshape_and_cache": cache.reshape_and_cache,
    "reshape_and_cache_flash": cache.reshape_and_cache_flash,
    "concat_and_cache_mla": cache.concat_and_cache_mla,
    "copy_blocks": cache.copy_blocks,
    "swap_blocks": cache.swap_blocks,
}
MOE: Kernels = {
    "topk_softmax": moe.topk_softmax,
    "moe_align_block_size": moe.moe_align_block_size,
    "moe_sum": moe.moe_sum,
}
# A device of compute capability 8.0 has none of these number formats.
_UNSUPPORTED_FORMATS = (
    "cutlass_scaled_mm_supports_fp8",
    "cutlass_scaled_mm_supports_block_fp8",
    "cutlass_scaled_mm_supports_fp4",
    "cutlass_sparse_scaled_mm_supported",
    "cutlass_group_gemm_supported",
)


def fill_core(module: ModuleType) -> None:
    vars(module).update(_core_namespaces())


@functools.cache
def _core_namespaces() -> dict[str, ModuleType]:
    """Made once, though some releases spread these operators over two extensions."""
    for name in ("register_fake", "impl_abstract"):
        if hasattr(torch.library, name):
            setattr(torch.library, name, _skip_shape_functions(getattr(torch.library, name)))
    core = _Operators("_C", {**CORE, "moe_align_block_size": moe.moe_align_block_size})
    vars(core).update(dict.fromkeys(_UNSUPPORTED_FORMATS, lambda capability: False))
    all_reduce = _Operators("_C_custom_ar", {})
    vars(all_reduce).update(meta_size=_no_custom_all_reduce, qr_max_size=_no_custom_all_reduce)
    return {
        "ops": core,
        "cache_ops": _Operators("_C_cache_ops", CACHE),
        "cuda_utils": _Operators("_C_cuda_utils", {}),
        "custom_ar": all_reduce,
    }


def fill_moe(module: ModuleType) -> None:
    vars(module)["topk_softmax"] = _Operators("_moe_C", MOE).topk_softmax
    hollow(module)


def fill_empty(module: ModuleType) -> None:
    """An extension none of whose operators has a stand-in."""
    _Operators(module.__name__.rpartition(".")[2], {})


def _no_custom_all_reduce() -> NoReturn:
    """vLLM calls this to learn whether its own all-reduce was built, and uses NCCL if it raises."""
    raise RuntimeError("emulated devices have no peer-to-peer access")


class _Operators(ModuleType):
    """Takes the place of `torch.ops.NAMESPACE`."""

    def __init__(self, namespace: str, kernels: Kernels) -> None:
        super().__init__(f"torch.ops.{namespace}")
        provide(self, kernels)
        hollow(self)
        for name in kernels:
            kernel = vars(self)[name]
            kernel.default = kernel  # the overload by which vLLM's compiler passes name an operator
        setattr(torch.ops, namespace, self)


def _skip_shape_functions(register: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM registers one for each operator. Only compilers use them, and PyTorch knows none of ours."""

    @functools.wraps(register)
    def register_unless_ours(op: Any, func: Any = None, **options: Any) -> Any:
        if isinstance(op, str) and isinstance(getattr(torch.ops, op.partition("::")[0]), _Operators):
            return func or (lambda function: function)
        # PyTorch checks which module registers, and this wrapper is one more frame on the way.
        options["_stacklevel"] = options.get("_stacklevel", 1) + (func is not None)
        return register(op, func, **options)

    return register_unless_ours
