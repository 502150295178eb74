"""triton-ascend, which is Triton with a compiler for the NPU. Plain Triton's front end reads the kernels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from importlib import import_module, metadata
from types import ModuleType
from typing import Any, cast

from .. import journal, profile
from ..missing import Partial
from . import triton_interpreter

# A launch may give these to triton-ascend's compiler. They tune the code that it generates.
_TUNING = (
    "disable_tightly_coupled_buffer_reuse",
    "force_simt_only",
    "limit_auto_multi_buffer_only_for_local_buffer",
    "multibuffer",
    "set_workspace_multibuffer",
    "tile_mix_cube_loop",
    "tile_mix_vector_loop",
)


def patch(triton: ModuleType) -> None:
    if not _plugin_requires_it():
        return
    triton_interpreter.patch(triton)
    driver = _driver()
    triton.runtime.driver.set_active(driver)
    # vLLM uses Triton only if exactly one backend has an active driver.
    backends = import_module("triton.backends").backends
    backends["ascend"] = Partial(
        "triton-ascend",
        driver=driver,
        compiler=Partial("triton-ascend", supports_target=lambda target: False),
    )
    _widen_front_end(import_module("triton.compiler.compiler").ASTSource)
    _accept_tuning(triton.runtime.JITFunction)


def _plugin_requires_it() -> bool:
    """Earlier releases run without it on a real device, and would take other paths if they found it."""
    plugins = metadata.distributions(name="vllm-ascend")
    return any(needed.startswith("triton-ascend") for plugin in plugins for needed in plugin.requires or ())


def _driver() -> Any:
    import torch

    from . import triton_driver

    class Utils(triton_driver.Utils):
        def get_device_properties(self, index: int) -> Mapping[str, int]:
            properties = cast("dict[str, int]", super().get_device_properties(0))
            cores = profile.current().processors
            properties.update(num_aicore=cores, num_vectorcore=2 * cores)
            return properties

    class Driver(triton_driver.Driver, Partial):
        utils = Utils()

    target = import_module("triton.backends.compiler").GPUTarget("npu", profile.current().name, 0)
    return Driver(
        "triton-ascend's driver",
        is_active=lambda: True,
        get_current_target=lambda: target,
        get_current_device=lambda: torch.npu.current_device(),
        get_current_stream=lambda index=None: torch.npu.current_stream(index).npu_stream,
        get_active_torch_device=lambda: torch.device("npu", torch.npu.current_device()),
        get_device_interface=lambda: torch.npu,
    )


def _accept_tuning(kernel: Any) -> None:
    run = kernel.run

    @functools.wraps(run)
    def run_untuned(self: Any, *args: Any, **kwargs: Any) -> Any:
        _load_hidden_gluon()
        try:
            return run(self, *args, **{name: value for name, value in kwargs.items() if name not in _TUNING})
        except KeyError as error:
            journal.lacks(f"an option of triton-ascend for kernel {self.__name__} ({error})")

    kernel.run = run_untuned


@functools.cache
def _load_hidden_gluon() -> None:
    """triton-ascend has no Gluon, so the plugin puts empty modules there. Plain Triton needs it."""
    names = "triton.experimental.gluon", "triton.experimental.gluon.language"
    empty = [name for name in names if name in sys.modules and sys.modules[name].__spec__ is None]
    if hidden := {name: sys.modules.pop(name) for name in empty}:
        with journal.our_fault("triton-ascend's launcher"):
            try:
                import_module(names[0])
            finally:
                sys.modules.update(hidden)


def _widen_front_end(source: Any) -> None:
    """triton-ascend accepts more than plain Triton, so a refusal here says nothing of the engine."""
    from . import triton_ascend_language as language

    language.allow_any_block_size()
    make_ir = source.make_ir

    @functools.wraps(make_ir)
    def make_ir_or_lack(self: Any, *args: Any, **kwargs: Any) -> Any:
        language.compilation.has_uneven_blocks = False
        with journal.our_fault(f"triton-ascend's front end for kernel {self.name}"):
            return make_ir(self, *args, **kwargs)

    source.make_ir = make_ir_or_lack
