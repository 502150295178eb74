"""Stands in for Triton's code generation.

Triton's own front end turns a kernel into its intermediate representation, so types, constants and compile
errors are the release's own. The "binary" is that representation as text, which triton_kernel.py interprets.
"""

from __future__ import annotations

import functools
import inspect
import math
import re
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from .. import journal

# Triton compiles for a device that it does not know as it does for this one.
_FOREIGN_CAPABILITY = 80


class _Stages(dict[str, Any]):
    """A compiled kernel's `asm`."""

    def __missing__(self, stage: str) -> NoReturn:
        journal.lacks(f"the {stage} of a Triton kernel")


def patch(triton: ModuleType) -> None:
    _patch_autotuner(import_module("triton.runtime.autotuner").Autotuner)
    if triton.__version__.startswith("2."):
        import_module(".triton_2", __package__).patch(triton)
        return
    nvidia = import_module("triton.backends").backends["nvidia"]
    _patch_backend(nvidia.compiler)
    _patch_driver(nvidia.driver)
    compiler = import_module("triton.compiler.compiler")
    _patch_compiled_kernel(compiler.CompiledKernel)
    # This part of the key of Triton's cache is a hash of hundreds of megabytes, taken in every process.
    for module in (
        compiler,
        import_module("triton.runtime.cache"),
        import_module("triton.runtime.autotuner"),
    ):
        if hasattr(module, "triton_key"):
            vars(module)["triton_key"] = lambda: f"{triton.__version__}-{triton.__file__}"


def generic_form(module: Any, ir: Any) -> bytes:
    """MLIR prints an invalid module in generic form. An attribute with no dialect makes it invalid."""
    module.set_attr("generic", ir.builder(module.context).get_int32_attr(1))
    return str(module).encode()


def _patch_backend(backend: Any) -> None:
    initialise, add_stages = backend.__init__, backend.add_stages

    def initialise_for_any_device(self: Any, target: Any) -> None:
        initialise(
            self, target if target.backend == "cuda" else type(target)("cuda", _FOREIGN_CAPABILITY, 32)
        )

    def add_our_stages(self: Any, stages: dict[str, Any], *options: Any) -> None:
        real: dict[str, Any] = {}
        add_stages(self, real, *options)
        if "ttir" not in real:
            journal.lacks("Gluon kernels")
        stages.update(ttir=real["ttir"], cubin=_make_binary)

    backend.__init__ = initialise_for_any_device
    backend.add_stages = add_our_stages
    backend.supports_target = staticmethod(lambda target: target.backend in ("cuda", "npu"))
    # The real hash runs ptxas. Ours also keeps our binaries apart from real ones in Triton's cache.
    backend.hash = lambda self: f"interpreted-{self.target.arch}"


def _make_binary(module: Any, metadata: dict[str, Any]) -> bytes:
    with journal.our_fault("this release of Triton's intermediate representation"):
        native = import_module("triton._C.libtriton")
        if hasattr(native.passes.ttir, "add_rewrite_tensor_descriptor_to_pointer"):
            # Triton does this by itself for a device that has no tensor memory accelerator.
            passes = native.ir.pass_manager(module.context)
            native.passes.ttir.add_rewrite_tensor_descriptor_to_pointer(passes)
            passes.run(module, *(["descriptors"] if "arg1" in passes.run.__doc__ else []))
        text = str(module)  # It is in generic form already if a block's size is no power of two.
        (name,) = re.findall(r'tt\.func public @"?([^"(]+)', text) or [module.get_entry_func_name()]
        metadata.update(name=name, shared=0, tmem_size=0, global_scratch_size=0, global_scratch_align=1)
        return generic_form(module, native.ir)


def _patch_driver(driver: Any) -> None:
    initialise = driver.__init__
    # Before Triton 3.3 the driver's module is not in sys.modules.
    names = initialise.__globals__

    def initialise_without_c(self: Any) -> None:
        from . import triton_driver

        names.update(CudaUtils=triton_driver.Utils, CudaLauncher=triton_driver.Launcher)
        if expand := names.get("make_tensordesc_arg"):
            unused = [None] * (len(inspect.signature(expand).parameters) - 1)
            triton_driver.Launcher.expand_descriptor = lambda descriptor: expand(descriptor, *unused)
        initialise(self)

    driver.__init__ = initialise_without_c


def _patch_compiled_kernel(kernel: Any) -> None:
    initialise = kernel.__init__

    @functools.wraps(initialise)
    def initialise_with_our_stages(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.asm = _Stages(self.asm)

    kernel.__init__ = initialise_with_our_stages


def _patch_autotuner(autotuner: Any) -> None:
    """The first configuration that compiles wins. Nothing is timed."""
    prune = autotuner.prune_configs
    rejected = import_module("triton.compiler.errors").CompileTimeAssertionFailure

    def prune_and_start(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._has_winner = False
        return prune(self, *args, **kwargs)

    def bench(self: Any, *args: Any, config: Any, **meta: Any) -> list[float]:
        from ..pytorch import device

        journal.stand_in("Triton's autotuning (the first configuration that compiles is taken)")
        if self._has_winner:
            return [math.inf] * 3
        # Timing waits for the device, which is an error during a capture.
        device.active.synchronize()
        options = config.all_kwargs() if hasattr(config, "all_kwargs") else config.kwargs
        try:
            self.fn.run(*args, **{**meta, **options, "warmup": True})
        except rejected:
            return [math.inf] * 3
        self._has_winner = True
        return [0.0] * 3

    autotuner.prune_configs = prune_and_start
    autotuner._bench = bench
