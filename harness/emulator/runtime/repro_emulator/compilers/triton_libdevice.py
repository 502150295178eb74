"""NVIDIA's mathematical functions, which only Triton's compiler has. In its interpreter they give None."""

from __future__ import annotations

import functools
from importlib import import_module
from types import ModuleType
from typing import Any

from ..missing import provide

_NAMES = ("exp", "log1p")  # numpy has each by the same name.


def install(interpreter: ModuleType) -> None:
    def apply(name: str, value: Any) -> Any:
        data = getattr(interpreter.np, name)(value.handle.data)
        return interpreter.tl.tensor(interpreter.TensorHandle(data, value.dtype.scalar), value.type)

    libdevice = import_module("triton.language.extra.libdevice")
    provide(libdevice, {name: functools.partial(apply, name) for name in _NAMES})
