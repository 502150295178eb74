"""Lets an engine's own GPU or NPU code run on a CPU, by standing in for the vendors' libraries.

This package runs inside the environment under test, from the start of every Python process there. Its
folders are the layers, from the bottom up: vendor, pytorch, compilers, extensions and engines.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from .hooks import ImportHooks

KINDS = ("cuda", "ascend")

_VARIABLES = {
    # On a busy machine, threads that spin waiting for each other make small operators many times slower.
    "OMP_NUM_THREADS": "1",
    # Inductor would start workers to compile kernels, and time kernels to decide on padding.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_SHAPE_PADDING": "0",
}
# The PyTorch on the index is built for CUDA, so an emulated NPU needs the loader too.
_LOADER = {"_imp": "..vendor.loader:patch_imports", "ctypes": "..vendor.loader:patch_ctypes"}
_PATCHED = {
    **_LOADER,
    "torch._dynamo.eval_frame": "..compilers.dynamo:patch",
    "torch._inductor.graph": "..compilers.inductor:patch",
}


def install(with_device: bool = True) -> None:
    """Arm the import hooks of the kind in REPRO_EMULATOR_KIND. Nothing heavy is imported yet."""
    if any(isinstance(finder, ImportHooks) for finder in sys.meta_path):
        return
    if not with_device:
        ImportHooks(f"{__name__}.cuda", _LOADER, {}, {}, {}).install()
        return
    kind = os.environ.get("REPRO_EMULATOR_KIND")
    if kind not in KINDS:
        raise ValueError(f"REPRO_EMULATOR_KIND must be one of {', '.join(KINDS)}, not {kind!r}")
    table = import_module(f".{kind}", __name__)
    for name, value in {**_VARIABLES, **table.VARIABLES}.items():
        os.environ.setdefault(name, value)
    unbuilt = getattr(table, "UNBUILT", {})
    hooks = ImportHooks(
        table.__name__, {**_PATCHED, **table.PATCHED}, table.REPLACED, table.ONLY_BESIDE, unbuilt
    )
    hooks.install()
