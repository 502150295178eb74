"""Find the compilers and the CANN that a cell's steps would use.

This file's text also runs inside images, so it needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_PATIENCE = 60
_USUAL_CANN = "/usr/local/Ascend/ascend-toolkit/latest"


def find_toolchain(variables: Mapping[str, str]) -> dict[str, str]:
    """The version of each of nvcc, cc, c++ and cann that is there. It is empty if it is not known."""

    def first(*names: str | None) -> str | None:
        found = (shutil.which(name, path=variables.get("PATH", "")) for name in names if name)
        return next(filter(None, found), None)

    # These are the places in which FlashInfer, DeepGEMM, Triton and torch look.
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    nvcc = first(f"{home}/bin/nvcc") if home else first("nvcc", "/usr/local/cuda/bin/nvcc")
    versions = {
        "nvcc": nvcc and _nvcc_version(nvcc),
        "cc": first(variables.get("CC"), "gcc", "clang") and "",
        "c++": first(variables.get("CXX"), "c++") and "",
        "cann": _cann_version(
            variables.get("ASCEND_HOME_PATH") or variables.get("ASCEND_TOOLKIT_HOME") or _USUAL_CANN
        ),
    }
    return {name: version for name, version in versions.items() if version is not None}


def _nvcc_version(nvcc: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output([nvcc, "--version"], stdin=subprocess.DEVNULL, timeout=_PATIENCE)
        if found := re.search(rb"release (\d+\.\d+)", said):
            return found[1].decode()
    return ""


def _cann_version(home: str) -> str | None:
    with suppress(OSError):
        for file in sorted(Path(home).glob("*/ascend_toolkit_install.info")):
            if found := re.search(r"^version=(\S+)", file.read_text(errors="replace"), re.MULTILINE):
                return found[1]
        return "" if Path(home).is_dir() else None
    return ""
