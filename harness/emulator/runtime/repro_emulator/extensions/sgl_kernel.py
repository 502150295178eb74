"""sgl-kernel. It is not installed, so its Python functions are stood in for."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from .. import profile
from ..missing import hollow, provide
from ..pytorch import device
from .kernels import sgl, views
from .vllm_unbuilt import no_custom_all_reduce


def fill(module: ModuleType) -> None:
    for name in sgl.__all__:
        setattr(module, name, device.kernel(f"sgl_kernel.{name}", getattr(sgl, name)))
    vars(module)["weak_ref_tensor"] = device.host_code("sgl_kernel.weak_ref_tensor", views.weak_ref_tensor)
    import_module("sgl_kernel.allreduce")
    hollow(module)


def fill_all_reduce(module: ModuleType) -> None:
    vars(module)["meta_size"] = no_custom_all_reduce
    hollow(module)


def fill_utils(module: ModuleType) -> None:
    """Programmatic dependent launch came with compute capability 9.0."""
    provide(module, {"is_arch_support_pdl": lambda: profile.current().capability >= (9, 0)})
    hollow(module)
