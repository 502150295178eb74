"""sgl-kernel, and SGLang's one device query that goes past PyTorch."""

from __future__ import annotations

from types import ModuleType

from ..device import MEMORY_BYTES
from ..missing import hollow, provide


def fill(module: ModuleType) -> None:
    from ..kernels import sgl

    provide(module, {name: getattr(sgl, name) for name in sgl.__all__})
    hollow(module)


def fill_utils(module: ModuleType) -> None:
    """Programmatic dependent launch came with compute capability 9.0, which the device does not have."""
    provide(module, {"is_arch_support_pdl": lambda: False})
    hollow(module)


def patch_memory_query(module: ModuleType) -> None:
    """The real function runs nvidia-smi, which answers in MiB. Its module differs between releases."""
    if "get_nvgpu_memory_capacity" in vars(module):
        provide(module, {"get_nvgpu_memory_capacity": lambda: float(MEMORY_BYTES >> 20)})
