"""Check a runner against what a cell's release needs of it, so that a mismatch is not blamed on the engine.

Each check raises for what is known to fail, and gives a note for what is only doubtful.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.environment.runners import Need, RunnerRules, cuda_of, with_cuda
from harness.errors import SetupError
from harness.run.cell import Cell
from harness.sandbox.devices import Machine

Versions = Mapping[str, Version]

# With one of these, a scenario may choose a toolchain that we do not see.
_OWN_TOOLCHAIN = ("CUDA_HOME", "CUDA_PATH", "ASCEND_HOME_PATH", "set_env.sh")
_COMPILERS = {"nvcc": "nvcc", "cc": "gcc", "c++": "g++"}


class UnsupportedDeviceError(SetupError):
    """The release does not run on this model of device. Nothing can be mended, so the cell is skipped."""


@dataclass(frozen=True)
class Preflight:
    cell: Cell
    machine: Machine
    rules: RunnerRules

    def check_devices(self, versions: Versions, *, official: bool = False) -> list[str]:
        """`versions` may be those of the target alone, before more is known."""
        hardware = self.cell.hardware
        if (model := self.machine.device_model(hardware)) is None:
            return []
        inventory = self.machine.inventory(hardware.kind)
        capability = next(device.capability for device in inventory.devices if device.model == model)
        notes = []
        for need in self._needs(versions):
            if need.from_index and (official or self.cell.target.unreleased):
                continue
            if need.capability and capability and capability not in SpecifierSet(need.capability):
                fault = f"It needs compute capability {need.capability}, and the {model} has {capability}."
            elif self.rules.chip_of(model) in need.not_on:
                fault = f"It does not run on the {model}."
            else:
                continue
            if not self._is_advice(need):
                other = "the official image (--image official)" if need.from_index else "another release"
                raise UnsupportedDeviceError(f"{fault} {need.why} Use another device or variant, or {other}.")
            notes.append(f"{fault} {need.why}")
        if hardware.kind == "cuda" and (cuda := cuda_of(versions) or versions.get("cuda")):
            self._check_driver(cuda.major, inventory.driver, inventory.cuda)
        return notes

    def _check_driver(self, major: int, driver: str | None, newest: str | None) -> None:
        """Within a major release of CUDA, an older driver runs a newer runtime."""
        least = self.rules.drivers.get(str(major))
        if newest:
            is_too_old = Version(newest).major < major
        else:
            is_too_old = bool(least and (found := _number(driver)) and found < Version(least))
        if is_too_old:
            needed = f"needs driver {least} or newer" if least else "needs a newer driver"
            present = ", ".join(filter(None, [driver, newest and f"for CUDA {newest}"]))
            raise SetupError(
                f"{self.cell.target} is built for CUDA {major}, which {needed}, "
                f"and this machine's is {present}. "
                "Update NVIDIA's driver, or run an older release or an emulated variant."
            )

    def needs_toolchain(self, versions: Versions) -> bool:
        if not self.cell.hardware.needs_devices:
            return False
        return bool(self.rules.cann_for(versions) or any(map(self._compilers, self._needs(versions))))

    def needs_nvcc(self, versions: Versions) -> bool:
        """Whether the cell is refused without it."""
        needs = (need for need in self._needs(versions) if "nvcc" in self._compilers(need))
        return self.cell.hardware.needs_devices and not all(map(self._may_do_without, needs))

    def check_toolchain(self, versions: Versions, found: Mapping[str, str], base: str | None) -> list[str]:
        """`found` is the toolchain of the image `base`, or else of this machine."""
        where, cuda = f"the base image {base}" if base else "this machine", cuda_of(versions)
        notes: dict[str, str] = {}
        for need in self._needs(versions):
            for name in self._compilers(need):
                wanted = f"the nvcc of CUDA {cuda.major}" if name == "nvcc" and cuda else _COMPILERS[name]
                if name not in found:
                    present = "none"
                elif name == "nvcc" and cuda and (own := _number(found[name])) and own.major != cuda.major:
                    present = f"that of CUDA {own}"
                else:
                    continue
                how = "Install it" + " and set CUDA_HOME" * (name == "nvcc")
                text = f"{need.why} That takes {wanted}, and {where} has {present}. {_remedy(how, base)}"
                if not self._may_do_without(need):
                    raise SetupError(text)
                notes.setdefault(name, text)
        return [*notes.values(), *self._check_cann(versions, _number(found.get("cann")), where, base)]

    def _check_cann(
        self, versions: Versions, found: Version | None, where: str, base: str | None
    ) -> list[str]:
        cann = self.rules.cann_for(versions) if self.cell.hardware.kind == "ascend" else None
        if cann is None or (found and cann.allows(found)):
            return []
        present = f"{where} has CANN {found}" if found else f"the CANN of {where} is not known"
        remedy = _remedy("Install it and source its set_env.sh", base)
        text = f"{self.cell.target} goes with {cann}, and {present}. {remedy}"
        # A commit lies between two releases, and may need the CANN of either.
        if found and not self.cell.target.unreleased and not self._mentions(*_OWN_TOOLCHAIN):
            raise SetupError(text)
        return [text]

    def _needs(self, versions: Versions) -> list[Need]:
        return self.rules.needs_of(with_cuda(versions))

    def _compilers(self, need: Need) -> list[str]:
        """An Ascend lock may have CUDA's packages too, and compiles nothing with them."""
        return [] if "nvcc" in need.compilers and self.cell.hardware.kind != "cuda" else [*need.compilers]

    def _may_do_without(self, need: Need) -> bool:
        return self._is_advice(need) or self._mentions(*_OWN_TOOLCHAIN)

    def _is_advice(self, need: Need) -> bool:
        return need.advice or self._mentions(*need.unless_mentioned)

    def _mentions(self, *words: str) -> bool:
        return any(word in self._scenario_text for word in words)

    @cached_property
    def _scenario_text(self) -> str:
        return "\n".join([*self.cell.texts(), *self.cell.environment.env])


def _remedy(on_the_host: str, base: str | None) -> str:
    if base:
        return "Pass a --base-image that has it, or --image official."
    return f"{on_the_host}, or pass --backend docker."


def _number(text: str | None) -> Version | None:
    """The numbers that a vendor's version starts with, as in 8.2.RC1."""
    found = re.match(r"\d+(\.\d+)*", text or "")
    return Version(found[0]) if found else None
