"""vllm-ascend is built for one kind of chip, and refuses any other.

An emulated environment has the build for the 910B whatever the profile is. The builds differ only in their
kernels, which are stood in for, and in the module that names the chip.
"""

from __future__ import annotations

from types import ModuleType

from .. import journal, profile

_A3 = range(250, 256)


def patch_build_info(module: ModuleType) -> None:
    if profile.current().soc_version in _A3:
        journal.stand_in("vllm-ascend's build for the A3 (the build for the 910B)")
        vars(module).update(__device_type__="A3", __soc_version__=profile.current().name.upper())
