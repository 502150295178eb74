"""Runs the engine's own Triton kernels in Triton's interpreter, and refuses where that computes wrongly."""

from __future__ import annotations

import functools
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .. import journal
from ..missing import missing
from . import CAPABILITY

# The interpreter computes in numpy, which has no such types, and takes their bits for integers.
_WRONG_TYPES = ("bfloat16", "float8")


class _Driver:
    """What engines and Triton's decorators ask of the GPU driver while they are being imported."""

    def get_current_target(self) -> SimpleNamespace:
        return SimpleNamespace(backend="cuda", arch=CAPABILITY[0] * 10 + CAPABILITY[1], warp_size=32)

    def get_benchmarker(self) -> Any:
        return missing("Triton autotuning")

    def __getattr__(self, name: str) -> Any:
        return getattr(missing("triton.runtime.driver.active"), name)


def patch(triton: ModuleType) -> None:
    if int(triton.__version__.partition(".")[0]) < 3:
        # Triton 2's interpreter is incomplete, and absent from some wheels.
        vars(triton)["jit"] = _refusing_jit
        return
    triton.runtime.driver.set_active(_Driver())
    executor = import_module("triton.runtime.interpreter").GridExecutor
    launch = executor.__call__

    @functools.cache
    def interpreter_is_sound() -> bool:
        from . import triton_probe

        return triton_probe.passes(launch)

    def checked_launch(self: Any, *args: Any, **kwargs: Any) -> Any:
        name = f"Triton kernel {self.fn.__name__}"
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor) and any(part in str(value.dtype) for part in _WRONG_TYPES):
                journal.lacks(f"{name} in {value.dtype}")
        journal.stand_in("Triton's compiler (its interpreter)")
        with journal.our_fault(name):
            if not interpreter_is_sound():
                journal.lacks(f"{name}: Triton {triton.__version__} interprets wrongly with this numpy")
            return launch(self, *args, **kwargs)

    executor.__call__ = checked_launch


def _refusing_jit(function: Any = None, **options: object) -> Any:
    if function is None:
        return _refusing_jit
    return _RefusedKernel(function)


class _RefusedKernel:
    def __init__(self, function: Any) -> None:
        self.fn = function
        self.arg_names = list(function.__code__.co_varnames[: function.__code__.co_argcount])
        self.run = missing(f"Triton kernel {function.__name__} under Triton 2")

    def __getitem__(self, grid: object) -> Any:
        return self.run
