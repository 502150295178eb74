"""vLLM's extensions for a commit, which is built without them. Their schemas are read from its C++."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import NoReturn

from .. import journal
from ..missing import hollow
from . import schemas, vllm
from .kernels import views

_EXTENSIONS = {"moe": "_moe_C", "core": "_core_C"}
_OTHER_DEVICES = ("cpu", "rocm")
_ANY_DEVICE = "CompositeExplicitAutograd"


def fill(module: ModuleType) -> None:
    if not _declare():  # With no schemas, the sources are of the time of pybind modules.
        for attribute in ("ops", "cache_ops", "cuda_utils", "custom_ar"):
            vars(module)[attribute] = ModuleType(f"{module.__name__}.{attribute}")
            hollow(vars(module)[attribute])
        hollow(module)
    vllm.patch(module)


def fill_flash_attention(module: ModuleType) -> None:
    """Its C++ is in another repository, so attention_libraries.py stands in for its Python functions."""


@functools.cache
def _declare() -> bool:
    journal.stand_in("vLLM's extensions (declared from their sources)")
    libraries = schemas.from_sources("vllm")
    for library, definitions in libraries.items():
        folder, _, name = library.partition("/")
        if folder not in _OTHER_DEVICES:
            schemas.declare(name.replace("TORCH_EXTENSION_NAME", _EXTENSIONS.get(folder, "_C")), definitions)
    # These launch nothing, so in a release their own C++ runs.
    core: schemas.Kernels = {
        "weak_ref_tensor": views.weak_ref_tensor,
        "get_cuda_view_from_cpu_tensor": views.get_cuda_view_from_cpu_tensor,
        "cutlass_scaled_mm_supports_fp8": functools.partial(_is_at_least, 89),
        "cutlass_scaled_mm_supports_block_fp8": functools.partial(_is_at_least, 90),
        "cutlass_sparse_scaled_mm_supported": functools.partial(_is_at_least, 90),
        "cutlass_group_gemm_supported": functools.partial(_is_at_least, 90),
        "cutlass_scaled_mm_supports_fp4": functools.partial(_is_at_least, 100),
    }
    schemas.bind("_C", {}, host_code=core, key=_ANY_DEVICE)
    schemas.bind("_C_custom_ar", {}, host_code={"meta_size": no_custom_all_reduce}, key=_ANY_DEVICE)
    return bool(libraries)


def _is_at_least(needed: int, cuda_device_capability: int) -> bool:
    return cuda_device_capability >= needed


def no_custom_all_reduce() -> NoReturn:
    """An engine calls `meta_size` to set up an all-reduce of its own, and uses NCCL if that raises."""
    journal.stand_in("the engine's own all-reduce (NCCL)")
    raise journal.genuine(RuntimeError("no peer-to-peer access between the devices"))
