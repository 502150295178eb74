"""triton-ascend, which is Triton with a compiler for the NPU. Plain Triton's interpreter runs the kernels."""

from __future__ import annotations

from importlib import import_module, metadata
from types import ModuleType

from ..cuda import triton_interpreter
from ..missing import Partial, missing

_NAME = "triton-ascend's driver"
# Kernels share their rows out among this many programs, each of which costs the interpreter time.
_CORES = {"num_aicore": 2, "num_vectorcore": 2}

_DRIVER = Partial(
    _NAME,
    is_active=lambda: True,
    get_current_target=lambda: Partial("Triton's target", backend="npu", arch="Ascend910B2", warp_size=0),
    get_benchmarker=lambda: missing("Triton autotuning"),
    utils=Partial(f"{_NAME}.utils", get_device_properties=lambda device: dict(_CORES)),
)


def patch(triton: ModuleType) -> None:
    if not _plugin_requires_it():
        return
    triton_interpreter.patch(triton)
    triton.runtime.driver.set_active(_DRIVER)
    # vLLM uses Triton only if exactly one backend has an active driver.
    import_module("triton.backends").backends["ascend"] = Partial("triton-ascend", driver=_DRIVER)


def _plugin_requires_it() -> bool:
    """Earlier releases run without it on a real device, and would take other paths if they found it."""
    plugins = metadata.distributions(name="vllm-ascend")
    return any(needed.startswith("triton-ascend") for plugin in plugins for needed in plugin.requires or ())
