"""A target: the pinned packages that a cell runs."""

import re
from dataclasses import dataclass
from typing import Annotated, Self

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import PlainValidator

from harness.versions.words import split_requirements

_PIN = re.compile(r"([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)(?:\[([\w.,-]+)\])?==([^=,;]+)", re.ASCII)


@dataclass(frozen=True)
class Pin:
    name: str
    version: Version | None
    """None stands for `latest`, until the index has been asked."""
    extras: tuple[str, ...] = ()

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}=={self.version or 'latest'}"


@dataclass(frozen=True)
class Target:
    pins: tuple[Pin, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name==version ...`, or raise ValueError."""
        pins = sorted(map(_parse_pin, split_requirements(text)), key=lambda pin: pin.name)
        if len({pin.name for pin in pins}) < len(pins):
            raise ValueError(f"{text!r} names a package twice. Give each release as a target of its own.")
        return cls(tuple(pins))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(pin.name for pin in self.pins)

    @property
    def versions(self) -> dict[str, Version]:
        return {pin.name: pin.version for pin in self.pins if pin.version}

    @property
    def follows_latest(self) -> bool:
        return any(pin.version is None for pin in self.pins)

    def __str__(self) -> str:
        return " ".join(map(str, self.pins))


def _parse_pin(word: str) -> Pin:
    match = _PIN.fullmatch(word)
    if not match:
        raise ValueError(f"{word!r} is not a pinned package. Write it as name==version or name==latest.")
    name, extras, version = match.groups()
    try:
        parsed = None if version == "latest" else Version(version)
    except InvalidVersion:
        raise ValueError(
            f"{version!r} is not a version. Write it as in {name}==1.2.3 or {name}==latest."
        ) from None
    return Pin(canonicalize_name(name), parsed, tuple(sorted(extras.split(","))) if extras else ())


def _validate(value: object) -> Target:
    if not isinstance(value, str):
        raise ValueError('must be text in quotes, such as "vllm==0.9.1"')
    return Target.parse(value)


TargetField = Annotated[Target, PlainValidator(_validate, json_schema_input_type=str)]
