"""sgl-kernel. It is not installed, so its Python functions are stood in for."""

from __future__ import annotations

from types import ModuleType

from .. import profile
from ..missing import hollow, provide
from ..pytorch import device
from .kernels import sgl, views


def fill(module: ModuleType) -> None:
    for name in sgl.__all__:
        setattr(module, name, device.kernel(f"sgl_kernel.{name}", getattr(sgl, name)))
    vars(module)["weak_ref_tensor"] = device.host_code("sgl_kernel.weak_ref_tensor", views.weak_ref_tensor)
    hollow(module)


def fill_utils(module: ModuleType) -> None:
    """Programmatic dependent launch came with compute capability 9.0."""
    provide(module, {"is_arch_support_pdl": lambda: profile.current().capability >= (9, 0)})
    hollow(module)
