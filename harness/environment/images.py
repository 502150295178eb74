"""What images/docker says: the bases, the engines' official images, and the Dockerfile templates."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import jinja2
from pydantic import Field

from harness import locations, tomlfile
from harness.environment.recipes import Device
from harness.errors import SetupError
from harness.scenario.versions import RangeField, Target

PREFIX = "/opt/repro"
"""The virtual environment within our images."""
# Releases on one torch share these, and they are four fifths of an environment.
_SHARED = re.compile(r"torch|torch-npu|triton|nvidia-.+-cu\d+|nvidia-cu.+")
_USUAL_MODELS = {"ascend": "910B"}  # With no device at hand, as for an export.


def is_shared(package: str) -> bool:
    return _SHARED.fullmatch(package) is not None


class ImageRule(tomlfile.Table):
    when: list[RangeField]
    devices: list[Device]
    models: str = ""
    image: str
    default: bool = False
    no_lock: str | None = None
    """Why the release cannot be installed from the index for this device."""

    def name_for(self, target: Target, device: Device, model: str | None, python: str) -> str | None:
        model = model or _USUAL_MODELS.get(device, "")
        matching = next((item for item in self.when if item.matches(target.versions)), None)
        if matching is None or device not in self.devices or not re.search(self.models, model):
            return None
        version = target.versions[matching.names[0]] if matching.names else ""
        return self.image.format(python=".".join(python.split(".")[:2]), version=version)


class _File(tomlfile.Table):
    format: Literal[1] = 1
    bases: list[ImageRule] = Field(default_factory=list)
    official: list[ImageRule] = Field(default_factory=list)


@dataclass(frozen=True)
class ImageCatalog:
    folder: Path
    rules: _File

    @classmethod
    def load(cls, images: Path) -> Self:
        """A folder of the user's own that has no docker/ takes the shipped one."""
        folder = images / "docker" if (images / "docker").is_dir() else locations.shipped_images() / "docker"
        file = folder / "images.toml"
        return cls(folder, tomlfile.parse(tomlfile.read_text(file), _File, file))

    def base(self, target: Target, device: Device, model: str | None, python: str) -> str:
        for rule in self.rules.bases:
            if name := rule.name_for(target, device, model, python):
                return name
        raise SetupError(
            f"No base image is known for {target} on {model or device}. "
            f"Pass --base-image one that has Python {python} and the device's toolkit."
        )

    def official(self, target: Target, device: Device, model: str | None) -> tuple[str, ImageRule] | None:
        named = ((rule.name_for(target, device, model, ""), rule) for rule in self.rules.official)
        return next(((name, rule) for name, rule in named if name), None)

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
