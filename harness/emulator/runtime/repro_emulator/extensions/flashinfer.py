"""FlashInfer, which compiles each module of kernels with nvcc on first use."""

from __future__ import annotations

from types import ModuleType

from ..missing import Partial
from ..pytorch import device
from .kernels import sampling


def patch_compiler(module: ModuleType) -> None:
    """Every build succeeds, so that no engine takes a fallback that it would not take on a device."""
    module.JitSpec.build_and_load = lambda self, *args, **kwargs: Partial(
        f"FlashInfer's compiled {self.name}"
    )


def patch_sampling(module: ModuleType) -> None:
    """Its compiled functions have no schemas, so the Python ones are stood in for."""
    for name in sampling.__all__:
        setattr(module, name, device.host_code(f"{module.__name__}.{name}", getattr(sampling, name)))
