"""What images/docker says: the bases, CUDA's toolkits, the official images, and the Dockerfile templates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import jinja2
from packaging.version import Version
from pydantic import Field

from harness import locations, tomlfile
from harness.environment.recipes import Device
from harness.environment.runners import RunnerRules, with_cuda
from harness.errors import SetupError
from harness.scenario.versions import RangeField, Target, any_matches

PREFIX = "/opt/repro"
"""The virtual environment within our images."""
# Releases on one torch share these, and they are four fifths of an environment.
_SHARED = re.compile(r"torch|torch-npu|triton|nvidia-.+-cu\d+|nvidia-cu.+")
_USUAL_MODELS = {"ascend": "910B"}  # With no device at hand, as for an export.


class NoBaseError(SetupError):
    """No rule gives a base image for the target on this device."""


def is_shared(package: str) -> bool:
    return _SHARED.fullmatch(package) is not None


class ImageRule(tomlfile.Table):
    when: list[RangeField]
    devices: list[Device]
    models: str = ""
    chips: list[str] | None = None
    image: str
    cuda: int | None = None
    """The major release of an official image's CUDA, or the least that it can be."""
    default: bool = False
    no_lock: str | None = None
    """Why the release cannot be installed from the index for this device."""


class _ToolkitRule(tomlfile.Table):
    when: list[RangeField]
    image: str


class _File(tomlfile.Table):
    format: Literal[1] = 1
    bases: list[ImageRule] = Field(default_factory=list)
    toolkits: list[_ToolkitRule] = Field(default_factory=list)
    official: list[ImageRule] = Field(default_factory=list)


@dataclass(frozen=True)
class Toolkit:
    """An image from which nvcc is copied."""

    image: str
    cuda: str


@dataclass(frozen=True)
class ImageCatalog:
    folder: Path
    rules: _File
    runners: RunnerRules

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no docker/ takes the shipped one."""
        folder = images / "docker" if (images / "docker").is_dir() else locations.shipped_images() / "docker"
        file = folder / "images.toml"
        return cls(folder, tomlfile.parse(tomlfile.read_text(file), _File, file), RunnerRules.load(images))

    def base(self, target: Target, device: Device, model: str | None, python: str) -> str:
        for rule in self.rules.bases:
            if name := self._name(rule, target, device, model, python):
                return name
        cann = self.runners.cann_for(target.versions) if device == "ascend" else None
        raise NoBaseError(
            f"No base image is known for {target} on {model or device}. "
            f"Pass --base-image one that has Python {python} and {cann or 'the toolkit of the device'}."
        )

    def toolkit(self, versions: Mapping[str, Version], device: Device) -> Toolkit | None:
        """For a lock that may compile CUDA kernels while it runs."""
        versions = with_cuda(versions)
        compiles = any("nvcc" in need.compilers for need in self.runners.needs_of(versions))
        if device != "cuda" or "cuda" not in versions or not compiles:
            return None
        cuda = str(versions["cuda"])
        matching = (rule for rule in self.rules.toolkits if any_matches(rule.when, versions))
        return next((Toolkit(rule.image.format(cuda=cuda), cuda) for rule in matching), None)

    def official(self, target: Target, device: Device, model: str | None) -> tuple[str, ImageRule] | None:
        named = ((self._name(rule, target, device, model, ""), rule) for rule in self.rules.official)
        return next(((name, rule) for name, rule in named if name), None)

    def _name(
        self, rule: ImageRule, target: Target, device: Device, model: str | None, python: str
    ) -> str | None:
        model = model or _USUAL_MODELS.get(device, "")
        chip, cann = self.runners.chip_of(model), self.runners.cann_for(target.versions)
        matching = next((item for item in rule.when if item.matches(target.versions)), None)
        is_for_model = re.search(rule.models, model) and (rule.chips is None or chip in rule.chips)
        if matching is None or device not in rule.devices or not is_for_model:
            return None
        facts = {"chip": chip, "cann": cann.version if cann and not cann.or_newer else None}
        if any(value is None and f"{{{name}}}" in rule.image for name, value in facts.items()):
            return None
        version = target.versions[matching.names[0]] if matching.names else ""
        return rule.image.format(python=".".join(python.split(".")[:2]), version=version, **facts)

    def dockerfile(self, template: str, **values: object) -> str:
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.folder),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        return templates.get_template(f"{template}.Dockerfile").render(prefix=PREFIX, **values)


def foundation_template(device: Device) -> str:
    return "cpu" if device == "emulated" else device
