"""SGLang's `load_jit`, which builds a module of CUDA kernels with nvcc."""

from __future__ import annotations

import functools
import inspect
import re
import shutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import journal
from ..missing import Partial
from ..pytorch import device
from .kernels import convolution, draft_trees, offloading, rotary, sgl, sgl_jit
from .schemas import Kernels


def _named(*kernels: Callable[..., None]) -> Kernels:
    return {kernel.__name__: kernel for kernel in kernels}


# A module's name may end in numbers, which are left out here.
MODULES: dict[str, Kernels] = {
    "activation": _named(
        sgl_jit.run_activation, sgl_jit.run_activation_filtered, sgl_jit.run_unary_activation
    ),
    "awq_marlin_repack": _named(sgl_jit.awq_marlin_repack),
    "causal_conv1d": _named(convolution.causal_conv1d_fwd, convolution.causal_conv1d_update),
    "clamp_position": _named(sgl_jit.clamp_position),
    "concat_mla_absorb_q": _named(sgl_jit.concat_mla_absorb_q),
    "concat_mla_k": _named(sgl.concat_mla_k),
    "dpsk_v4_mask_topk": {"run": sgl_jit.mask_padding},
    "fused_rope": _named(sgl_jit.run_rope, sgl_jit.run_rope_store),
    "gptq_marlin": _named(sgl_jit.gptq_marlin_gemm),
    "gptq_marlin_repack": _named(sgl_jit.gptq_marlin_repack),
    "hicache": _named(
        offloading.launch_one, offloading.launch_one_mla, offloading.launch_all, offloading.launch_all_mla
    ),
    "hicache_staged": _named(offloading.launch_all_lf_pf_staged, offloading.launch_all_mla_lf_pf_staged),
    "kvcache": _named(sgl_jit.store_cache),
    "moe_align_block_size": _named(sgl.moe_align_block_size),
    "moe_align_single_cta": {"moe_align_block_size": sgl_jit.align_in_one_block},
    "moe_align_single_token": {"run": sgl_jit.align_single_token},
    "moe_topk_sum": {"run": sgl.moe_sum_reduce},
    "per_tensor_quant_fp8": _named(sgl_jit.per_tensor_quant_fp8),
    "per_token_quant_fp8": {"per_token_quant_fp8": sgl.sgl_per_token_quant_fp8},
    "qknorm": _named(sgl_jit.qknorm),
    "rotary_embedding": _named(rotary.rotary_embedding),
    "sampling_argmax": _named(sgl_jit.argmax),
    "set_mla_kv_buffer": _named(sgl_jit.set_mla_kv_buffer),
    "speculative_sampling": {"sample": draft_trees.tree_speculative_sampling_target_only},
    "speculative_tree": _named(
        draft_trees.build_tree_kernel_efficient,
        draft_trees.reconstruct_indices_from_tree_mask,
        draft_trees.verify_tree_greedy,
    ),
}
HOST_CODE: dict[str, Kernels] = {
    "small_field_copy": dict.fromkeys(
        ("small_field_copy_host_desc", "small_field_copy_host_desc_vec"), sgl_jit.small_field_copy
    ),
}


def patch(module: ModuleType) -> None:
    """The function has moved twice, and a former place may only import it."""
    build: Any = getattr(module, "load_jit", None)
    if getattr(build, "__module__", None) != module.__name__:
        return

    def load(name: str, *template: str, **options: Any) -> Any:
        """A module with no device code, such as the store of n-grams, is the engine's own to build."""
        if options.get("cuda_files") or options.get("cuda_wrappers"):
            return load_jit(name, *template)
        if not shutil.which("c++"):
            journal.lacks(f"a C++ compiler on this machine, for SGLang's {name}")
        return build(name, *template, **options)

    vars(module)["load_jit"] = load


def load_jit(name: str, *template: str) -> Partial:
    """Every build succeeds, so that SGLang never takes a fallback that it would not take on a device."""
    name = re.sub(r"(_\d+)+$", "", name)
    owner, functions = f"SGLang's compiled {name}", {}
    for wrap, table in ((device.kernel, MODULES), (device.host_code, HOST_CODE)):
        for key, kernel in table.get(name, {}).items():
            given = [template] if "template" in inspect.signature(kernel).parameters else []
            functions[key] = functools.partial(wrap(f"{owner}.{key}", kernel), *given)
    return Partial(owner, **functions)
