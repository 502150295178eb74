"""SGLang's packages of kernels are not installed: the index lacks some of those that its releases pin."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import journal
from ..hooks import is_installed

_PACKAGES = ("sgl-kernel", "sglang-kernel")


def patch(module: ModuleType) -> None:
    # Unless a scenario adds FlashInfer, SGLang defaults to its Triton attention and its PyTorch sampler.
    is_there = "true" if is_installed("flashinfer") else "false"
    if os.environ.setdefault("SGLANG_IS_FLASHINFER_AVAILABLE", is_there) == "false":
        journal.stand_in("FlashInfer (SGLang's own fallbacks)")
    # SGLang checks its kernel package's version. Last, so that an installed one answers for itself.
    sys.meta_path.append(_Finder())


def patch_memory_saver(module: ModuleType) -> None:
    """It would preload a library that links NVIDIA's, too early for us. So its other mode is used."""
    saver = module.torch_memory_saver
    saver.hook_mode = "torch"
    vars(module)["configure_subprocess"] = journal.standing_in("The memory saver's preloading", nullcontext)
    type(saver).cuda_graph = lambda *args, **kwargs: journal.lacks("the memory saver for CUDA graphs")


class _Finder:
    def find_spec(self, *args: object) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[metadata.Distribution]:
        if context.name not in _PACKAGES:
            return
        for requirement in metadata.requires("sglang") or ():
            if pin := re.match(rf"{context.name}\s*[=>]=\s*([\w.]+)", requirement):
                yield _Distribution(f"Name: {context.name}\nVersion: {pin[1]}\n")
                return


class _Distribution(metadata.Distribution):
    def __init__(self, text: str) -> None:
        self._text = text

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(path)
