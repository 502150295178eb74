"""FlashInfer, which compiles each module of kernels with nvcc on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import journal
from ..missing import Partial, hollow
from ..pytorch import device
from .kernels import flashinfer_attention, fused_experts, gated_delta, sampling, sgl

_WRAPPERS: dict[str, Callable[..., Any]] = {
    "BatchPrefillWithPagedKVCacheWrapper": flashinfer_attention.prefill,
    "BatchPrefillWithRaggedKVCacheWrapper": flashinfer_attention.ragged,
    "BatchDecodeWithPagedKVCacheWrapper": flashinfer_attention.decode,
    "BatchPrefillWithCausalBidirectionalRangesWrapper": flashinfer_attention.prefill_with_spans,
}


def patch_compiler(module: ModuleType) -> None:
    """Every build succeeds, so that no engine takes a fallback that it would not take on a device."""
    module.JitSpec.build_and_load = _load


def _load(spec: Any, *args: object, **kwargs: object) -> Partial:
    name = f"FlashInfer's compiled {spec.name}"
    if spec.name.startswith(("batch_prefill", "batch_decode")):
        # A plan shares out the work among the multiprocessors, which our kernels do not need.
        return Partial(name, plan=journal.standing_in("FlashInfer's plan", lambda *args: []))
    return Partial(name)


def patch_downloads(module: ModuleType) -> None:
    """Some kernels come from NVIDIA's server on first use, and a cell cannot reach that."""
    for name in ("get_artifact", "get_cubin"):
        if hasattr(module, name):
            setattr(module, name, lambda file, *args, **kwargs: journal.lacks(f"FlashInfer's kernel {file}"))


def patch_package(module: ModuleType) -> None:
    experts = fused_experts.cute_dsl_fused_moe_bf16
    if hasattr(module, experts.__name__):
        setattr(module, experts.__name__, device.kernel(f"flashinfer.{experts.__name__}", experts))
    for name, run in _WRAPPERS.items():
        if hasattr(module, name):
            wrapper = getattr(module, name)
            wrapper.run = device.host_code(f"flashinfer.{name}.run", run)
            wrapper.run_return_lse = functools.partialmethod(wrapper.run, return_lse=True)


def patch_cascade(module: ModuleType) -> None:
    vars(module)["merge_state"] = device.kernel("flashinfer.merge_state", flashinfer_attention.merge_state)


def patch_sampling(module: ModuleType) -> None:
    """Its compiled functions have no schemas, so the Python ones are stood in for."""
    for name in sampling.__all__:
        setattr(module, name, device.host_code(f"{module.__name__}.{name}", getattr(sampling, name)))


def fill_sampling(module: ModuleType) -> None:
    """Where FlashInfer is not installed."""
    patch_sampling(module)
    hollow(module)


def patch_layers(module: ModuleType) -> None:
    """Its norms and its rotary embedding, which sgl-kernel has taken over."""
    for name in sgl.__all__:
        if hasattr(module, name):
            setattr(module, name, device.kernel(f"{module.__name__}.{name}", getattr(sgl, name)))


def patch_delta_rule(module: ModuleType) -> None:
    name = "chunk_gated_delta_rule"
    setattr(module, name, device.host_code(f"{module.__name__}.{name}", gated_delta.chunk_gated_delta_rule))
