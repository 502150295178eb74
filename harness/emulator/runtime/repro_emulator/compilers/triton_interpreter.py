"""Runs the engine's own Triton kernels in Triton's interpreter, and refuses where that computes wrongly."""

from __future__ import annotations

import functools
import threading
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import torch

from .. import journal
from ..missing import Partial, missing
from . import CAPABILITY, triton_libdevice, triton_loops

# The interpreter computes in numpy, which has no such types, and takes their bits for integers.
_WRONG_TYPES = ("bfloat16", "float8")
_PROBE = f"{__package__}.triton_probe"
# The interpreter keeps a kernel's place in its grid in a global.
_ONE_AT_A_TIME = threading.RLock()

_PROPERTIES = {"max_shared_mem": 166_912, "multiprocessor_count": 1, "warpSize": 32}


class _Properties(dict[str, int]):
    def __missing__(self, name: str) -> NoReturn:
        journal.lacks(f"Triton's device property {name}")


# What engines and Triton's decorators ask of the GPU driver while they are being imported.
_DRIVER = Partial(
    "Triton's driver",
    get_current_target=lambda: Partial(
        "Triton's target", backend="cuda", arch=CAPABILITY[0] * 10 + CAPABILITY[1], warp_size=32
    ),
    get_benchmarker=lambda: missing("Triton autotuning"),
    utils=Partial("Triton's driver.utils", get_device_properties=lambda device: _Properties(_PROPERTIES)),
)


def patch(triton: ModuleType) -> None:
    if int(triton.__version__.partition(".")[0]) < 3:
        # Triton 2's interpreter is incomplete, and absent from some wheels.
        vars(triton)["jit"] = _refusing_jit
        return
    triton.runtime.driver.set_active(_DRIVER)
    interpreter = import_module("triton.runtime.interpreter")
    triton_loops.install(interpreter)
    triton_libdevice.install(interpreter)
    executor = interpreter.GridExecutor
    launch = executor.__call__

    @functools.cache
    def interpreter_is_sound() -> bool:
        return bool(import_module(_PROBE).passes())

    @functools.wraps(launch)
    def checked_launch(self: Any, *args: Any, **kwargs: Any) -> Any:
        name = f"Triton kernel {self.fn.__name__}"
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Tensor) and any(part in str(value.dtype) for part in _WRONG_TYPES):
                journal.lacks(f"{name} in {value.dtype}")
        # The compiler also knows a constant by a postponed annotation; the interpreter overlooks those.
        self.constexprs = [name for name, kind in self.fn.__annotations__.items() if "constexpr" in str(kind)]
        journal.stand_in("Triton's compiler (its interpreter)")
        with _ONE_AT_A_TIME, journal.our_fault(name):
            if self.fn.__module__ != _PROBE and not interpreter_is_sound():
                journal.lacks(f"{name}: Triton {triton.__version__} interprets wrongly with this numpy")
            return launch(self, *args, **kwargs)

    executor.__call__ = checked_launch


def patch_launch_cache(module: ModuleType) -> None:
    """Some releases of vLLM wrap kernels in a cache of compiled code, of which there is none."""
    vars(module)["libentry"] = lambda: lambda kernel: kernel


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
