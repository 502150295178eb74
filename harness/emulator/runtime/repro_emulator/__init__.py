"""Lets an engine's own GPU or NPU code run on a CPU, by standing in for the device layer.

This package runs inside the environment under test, from the start of every Python process there.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from .hooks import ImportHooks

KINDS = ("cuda", "ascend")

_VARIABLES = {
    # Both compilers would emit code for a device that is not there; the plain Python runs instead.
    "TORCHDYNAMO_DISABLE": "1",
    "PYTORCH_JIT": "0",
    # On a busy machine, threads that spin waiting for each other make small operators many times slower.
    "OMP_NUM_THREADS": "1",
}


def install() -> None:
    """Arm the import hooks of the kind in REPRO_EMULATOR_KIND. Nothing heavy is imported yet."""
    if any(isinstance(finder, ImportHooks) for finder in sys.meta_path):
        return
    kind = os.environ.get("REPRO_EMULATOR_KIND")
    if kind not in KINDS:
        raise ValueError(f"REPRO_EMULATOR_KIND must be one of {', '.join(KINDS)}, not {kind!r}")
    table = import_module(f".{kind}", __name__)
    for name, value in {**_VARIABLES, **table.VARIABLES}.items():
        os.environ.setdefault(name, value)
    ImportHooks(table.__name__, table.PATCHED, table.REPLACED, table.ONLY_BESIDE).install()
