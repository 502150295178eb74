"""SGLang's packages of kernels. They are not installed, so their Python functions are stood in for."""

from __future__ import annotations

import functools
import shutil
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import torch

from .. import profile
from ..missing import Partial, hollow, provide
from ..pytorch import device
from . import schemas
from .kernels import moe, sgl, sgl_attention, sgl_marlin, sgl_sampling, views
from .vllm_unbuilt import no_custom_all_reduce


def fill(module: ModuleType) -> None:
    fill_part(module)
    import_module("sgl_kernel.allreduce")
    _declare_on_demand()


def fill_part(module: ModuleType) -> None:
    """SGLang imports a function from the package, or from the module that defines it."""
    for name in sgl.__all__:
        setattr(module, name, device.kernel(f"sgl_kernel.{name}", getattr(sgl, name)))
    for part in (sgl_marlin, sgl_sampling):
        for name in part.__all__:
            setattr(module, name, device.host_code(f"sgl_kernel.{name}", getattr(part, name)))
    vars(module)["weak_ref_tensor"] = device.host_code("sgl_kernel.weak_ref_tensor", views.weak_ref_tensor)
    vars(module)["moe_fused_gate"] = device.host_code("sgl_kernel.moe_fused_gate", moe.moe_fused_gate)
    vars(module)["FusedSetKVBufferArg"] = sgl.FusedSetKVBufferArg
    provide(module, {"fast_topk": torch.topk})
    hollow(module)


def _declare_on_demand() -> None:
    """SGLang 0.5 gives the compiler the shapes of the package's operators, which must then exist."""
    register = torch.library.register_fake

    @functools.wraps(register)
    def register_fake(op: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(op, str) and op.startswith("sgl_kernel::"):
            schemas.declare("sgl_kernel", [f"{op.partition('::')[2]}(...) -> ..."])
        return register(op, *args, **kwargs)

    torch.library.register_fake = register_fake


def fill_all_reduce(module: ModuleType) -> None:
    vars(module)["meta_size"] = no_custom_all_reduce
    hollow(module)


def fill_utils(module: ModuleType) -> None:
    """Programmatic dependent launch came with compute capability 9.0."""
    provide(module, {"is_arch_support_pdl": lambda: profile.current().capability >= (9, 0)})
    hollow(module)


def fill_deep_gemm(module: ModuleType) -> None:
    """On an H100, SGLang calls these for any model. One lets launches overlap, and one looks for nvcc."""
    provide(module, {"set_pdl": lambda is_on: None, "get_nvcc_compiler": lambda: shutil.which("nvcc")})
    hollow(module)


def fill_routing(module: ModuleType) -> None:
    """SGLang routes DeepSeek's experts with this even where it is told that FlashInfer is absent."""
    name = "fused_topk_deepseek"
    setattr(module, name, device.host_code(f"{module.__name__}.{name}", moe.fused_topk_deepseek))
    hollow(module)


def fill_attention(module: ModuleType) -> None:
    for name in sgl_attention.__all__:
        setattr(module, name, device.host_code(f"{module.__name__}.{name}", getattr(sgl_attention, name)))
    hollow(module)


class ScalarType(NamedTuple):
    """A type of weight. Its id packs these fields, as Marlin reads them."""

    exponent: int
    mantissa: int
    signed: bool
    bias: int

    @property
    def size_bits(self) -> int:
        return self.exponent + self.mantissa + self.signed

    @property
    def id(self) -> int:
        return self.exponent | self.mantissa << 8 | self.signed << 16 | self.bias << 17


def fill_scalar_types(module: ModuleType) -> None:
    types = Partial(
        "sgl_kernel.scalar_type.scalar_types",
        uint4=ScalarType(0, 4, False, 0),
        uint8=ScalarType(0, 8, False, 0),
        uint4b8=ScalarType(0, 4, False, 8),
        uint8b128=ScalarType(0, 8, False, 128),
        float4_e2m1f=ScalarType(2, 1, True, 0),
        float8_e4m3fn=ScalarType(4, 3, True, 0),
    )
    vars(module).update(ScalarType=ScalarType, scalar_types=types)
    hollow(module)
