"""SGLang's `load_jit`, which builds a module of CUDA kernels with nvcc."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..missing import Partial
from ..pytorch import device
from .kernels import sgl_jit

MODULES: dict[str, tuple[Callable[..., None], ...]] = {
    "activation": (sgl_jit.run_activation,),
    "clamp_position": (sgl_jit.clamp_position,),
    "fused_rope": (sgl_jit.run_rope,),
    "kvcache": (sgl_jit.store_cache,),
    "qknorm": (sgl_jit.qknorm,),
    "rotary_embedding": (sgl_jit.rotary_embedding,),
    "sampling_argmax": (sgl_jit.argmax,),
}
_HOST_CODE: dict[str, dict[str, Callable[..., Any]]] = {
    "small_field_copy": dict.fromkeys(
        ("small_field_copy_host_desc", "small_field_copy_host_desc_vec"), sgl_jit.small_field_copy
    ),
}


def patch(module: ModuleType) -> None:
    vars(module)["load_jit"] = load_jit


def load_jit(name: str, *template: str, **build_options: object) -> Partial:
    """Every build succeeds, so that SGLang never takes a fallback that it would not take on a device."""
    owner = f"SGLang's compiled {name}"
    kernels = {kernel.__name__: (device.kernel, kernel) for kernel in MODULES.get(name, ())}
    kernels |= {key: (device.host_code, function) for key, function in _HOST_CODE.get(name, {}).items()}
    return Partial(
        owner,
        **{
            key: functools.partial(wrap(f"{owner}.{key}", function), template)
            for key, (wrap, function) in kernels.items()
        },
    )
