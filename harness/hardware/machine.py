"""The facts of this machine."""

import os
import platform
from typing import Self

from pydantic import BaseModel, ConfigDict

from harness.scenario import Hardware

VISIBILITY_VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "ascend": "ASCEND_RT_VISIBLE_DEVICES"}


class MachineFacts(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    host: str
    system: str
    architecture: str
    cores: int
    memory_gb: float

    @classmethod
    def gather(cls) -> Self:
        return cls(
            host=platform.node(),
            system=f"{platform.system()} {platform.release()}",
            architecture=platform.machine(),
            cores=len(os.sched_getaffinity(0)),
            memory_gb=round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9, 1),
        )


def why_not_held(hardware: Hardware) -> str | None:
    """Say what is missing for a variant, if anything is."""
    if hardware.needs_devices:
        return f"It needs {hardware}, and this release runs on CPUs and emulated devices only."
    return None
