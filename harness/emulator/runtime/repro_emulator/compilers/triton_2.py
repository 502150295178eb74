"""Triton 2 has no backends to replace, so its `compile` is replaced by one that stops at the front end."""

from __future__ import annotations

import functools
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from .. import journal, profile
from ..missing import Partial
from . import triton_interpreter

_BLOCK_POINTERS_AS_POINTERS = 80  # Triton rewrites them below capability 90.


def patch(triton: ModuleType) -> None:
    compiler, jit = import_module("triton.compiler.compiler"), import_module("triton.runtime.jit")
    compile_kernel = _compile_source if hasattr(compiler, "ASTSource") else _compile_function
    for module in (triton, import_module("triton.compiler"), compiler):
        vars(module)["compile"] = functools.partial(compile_kernel, compiler)
    # The real keys hash the library and run ptxas.
    for name in {"version_key", "get_cuda_version_key"} & vars(jit).keys():
        vars(jit)[name] = lambda: "interpreted"
    vars(import_module("triton.runtime.driver"))["CudaUtils"] = lambda: _driver().Utils()


def _driver() -> Any:
    """It needs torch, which may be what is importing Triton."""
    return import_module(".triton_driver", __package__)


def _compile_function(compiler: Any, function: Any, **options: Any) -> Any:
    """Triton 2.1 and 2.2."""
    major, minor = profile.current().capability
    signature, constants = options["signature"], options["constants"]
    if hasattr(compiler, "CudaTargetDescriptor"):
        target = {"target": compiler.CudaTargetDescriptor(10 * major + minor, options["num_warps"], True)}
    else:
        target = {"arch": 10 * major + minor}
    module = compiler.ast_to_ttir(
        function, signature, options["configs"][0], constants, options["debug"], **target
    )
    source = SimpleNamespace(name=function.__name__, fn=function, signature=signature, constants=constants)
    return _CompiledKernel(source, module, options)


def _compile_source(compiler: Any, source: Any, target: Any = None, options: Any = None) -> Any:
    """Triton 2.3."""
    parsed = compiler.CUDABackend(target or compiler.driver.get_current_target()).parse_options(options or {})
    return _CompiledKernel(source, source.make_ir(parsed), vars(parsed))


class _CompiledKernel(Partial):
    def __init__(self, source: Any, module: Any, options: dict[str, Any]) -> None:
        with journal.our_fault(f"Triton kernel {source.name}"):
            ir = import_module("triton._C.libtriton.triton").ir
            passes = ir.pass_manager(module.context)
            passes.add_inliner_pass()
            passes.add_rewrite_tensor_pointer_pass(_BLOCK_POINTERS_AS_POINTERS)
            passes.add_canonicalizer_pass()
            passes.add_cse_pass()
            passes.add_symbol_dce_pass()
            passes.run(module)
            self._kernel = _driver().load(source.name, triton_interpreter.generic_form(module, ir))
        self._launcher = _driver().Launcher(source, None)
        super().__init__(
            "a compiled kernel of Triton 2",
            num_warps=options["num_warps"],
            num_stages=options["num_stages"],
            num_ctas=1,
            cluster_dims=(1, 1, 1),
            clusterDims=(1, 1, 1),
            shared=0,
            function=None,
            cu_function=None,
            metadata={"name": source.name, "tensormaps_info": []},
        )

    def run(self, *arguments: Any) -> None:
        """The grid comes first, and the kernel's arguments come after this object."""
        place = next(index for index, argument in enumerate(arguments) if argument is self)
        self._launcher.launch(self._kernel, arguments[:3], arguments[place + 1 :])

    c_wrapper = run

    def assemble_tensormap_to_arg(self, arguments: Any) -> Any:
        return arguments

    def __getitem__(self, grid: tuple[int, int, int]) -> Any:
        return lambda *arguments, stream=None: self._launcher.launch(self._kernel, grid, arguments)
