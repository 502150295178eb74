"""SGLang checks the version of its kernel package, which is left out. The stand-in has the pinned one."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGES = ("sgl-kernel", "sglang-kernel")


def patch(module: ModuleType) -> None:
    # Last, so that a package that is installed after all answers for itself.
    sys.meta_path.append(_Finder())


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
