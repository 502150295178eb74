"""vLLM's kernels in CuTe and TileLang. Each is a Python object that compiles and launches, with no schema."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .. import journal
from ..pytorch import device
from .kernels import hyper_connections, moe, refuse

_V4 = "vllm.models.deepseek_v4.common.ops"


def _replace(module: ModuleType, name: str, function: Callable[..., Any]) -> None:
    if hasattr(module, name):
        getattr(module, name).__call__ = staticmethod(function)
    for kind in vars(module).values():  # Nothing is left to compile ahead of its use.
        if isinstance(kind, type) and kind.__module__ == module.__name__ and hasattr(kind, "compile"):
            kind.compile = kind.compile_many = lambda *args, **kwargs: None  # type: ignore[attr-defined]


def patch_router_product(module: ModuleType) -> None:
    product = device.kernel("vLLM's LLBf16Gemm", moe.router_product)

    def call(hidden_states: Tensor, router_weight: Tensor, output_dtype: Any = torch.float32) -> Any:
        module.LLBf16Gemm._validate_inputs(hidden_states, router_weight, output_dtype)
        return product(hidden_states, router_weight, output_dtype)

    _replace(module, "LLBf16Gemm", call)


def patch_hyper_connections(module: ModuleType) -> None:
    for name, kernel in (
        ("MhcPreBigFuseTileLangKernel", hyper_connections.mix_before),
        ("MhcPostTileLangKernel", hyper_connections.mix_after),
        ("MhcFusedTileLangKernel", hyper_connections.mix_after_and_project),
        ("HcHeadFusedTileLangKernel", hyper_connections.join_streams),
    ):
        _replace(module, name, device.kernel(f"vLLM's {name}", kernel))


def patch_deepseek(module: ModuleType) -> None:
    """vLLM has these kernels in Triton too, for other devices, and those stand in."""
    for name, twin in (
        ("DequantGatherKCacheKernel", _gather),
        ("IndexerQFp8Kernel", _turn_queries),
        ("SparseAttnCompressorCuteDSL", _compress),
    ):
        _replace(module, name, journal.standing_in(f"vLLM's {name} (its Triton twin)", _ours(name, twin)))


def _ours(name: str, function: Callable[..., None]) -> Callable[..., None]:
    def call(**arguments: Any) -> None:
        with journal.our_fault(f"vLLM's {name} for these arguments"):
            function(**arguments)

    return call


def _gather(**arguments: Any) -> None:
    import_module(f"{_V4}.cache_utils")._DEQUANTIZE_AND_GATHER_K_CACHE_KERNEL(**arguments, use_fnuz=False)


def _turn_queries(q_fp8: Tensor, weights_out: Tensor, **arguments: Any) -> None:
    names = ("positions", "q", "cos_sin_cache", "weights", "weights_softmax_scale", "weights_head_scale")
    inputs = [arguments.pop(name) for name in names]
    kernel = import_module(f"{_V4}.fused_indexer_q")._FUSED_INDEXER_Q_ROPE_QUANT_TRITON_KERNEL
    kernel(*inputs, q_fp8.view(torch.float8_e4m3fn), weights_out, fp8_max=448.0, use_fnuz=False, **arguments)


def _compress(store_full_kv: bool, store_full_fp8: bool, **arguments: Any) -> None:
    refuse("DeepSeek's compressor", a_plain_cache=store_full_kv or store_full_fp8)
    import_module(f"{_V4}.fused_compress_quant_cache").compress_norm_rope_store_triton(**arguments)
