"""A target: the pinned packages that a cell runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Self

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import PlainValidator

from harness.versions.origin import Origin
from harness.versions.words import split_requirements

_NAME = r"([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)(?:\[([\w.,-]+)\])?"
_PIN = re.compile(rf"{_NAME}==([^=,;]+)", re.ASCII)
_FROM_ORIGIN = re.compile(rf"(?:{_NAME})?@(.+)", re.ASCII)


@dataclass(frozen=True)
class Pin:
    name: str
    """Empty for a bare path, until the checkout has been looked at."""
    version: Version | None
    """None stands for `latest`, until the index has been asked. A commit counts as the release before it."""
    extras: tuple[str, ...] = ()
    origin: Origin | None = None

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.origin:
            return f"{self.name}{extras}@{self.origin}".removeprefix("@")
        return f"{self.name}{extras}=={self.version or 'latest'}"


@dataclass(frozen=True)
class Target:
    pins: tuple[Pin, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name==version ...`, of which one may be `name @ PATH` or `name @ git+URL@REV`.

        Raises ValueError.
        """
        return cls.of_words(split_requirements(text))

    @classmethod
    def of_words(cls, words: Iterable[str]) -> Self:
        pins = sorted(map(_parse_pin, words), key=lambda pin: pin.name)
        if len({pin.name for pin in pins}) < len(pins):
            spelled = " ".join(map(str, pins))
            raise ValueError(f"{spelled!r} names a package twice. Give each release as a target of its own.")
        if sum(pin.origin is not None for pin in pins) > 1:
            raise ValueError("only one package can be a commit or a checkout. Pin the others to releases.")
        return cls(tuple(pins))

    def with_pins(self, *pins: Pin) -> Self:
        """Add the pins, each in place of one of its name."""
        by_name = {pin.name: pin for pin in (*self.pins, *pins)}
        return replace(self, pins=tuple(by_name[name] for name in sorted(by_name)))

    def without(self, *names: str) -> Self:
        return replace(self, pins=tuple(pin for pin in self.pins if pin.name not in names))

    @property
    def unreleased(self) -> Pin | None:
        """The package that is a commit or a checkout."""
        return next((pin for pin in self.pins if pin.origin), None)

    @property
    def releases(self) -> dict[str, Version]:
        """The versions that come from the index."""
        return {pin.name: pin.version for pin in self.pins if pin.version and not pin.origin}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(pin.name for pin in self.pins)

    @property
    def versions(self) -> dict[str, Version]:
        return {pin.name: pin.version for pin in self.pins if pin.version}

    @property
    def follows_latest(self) -> bool:
        return any(pin.version is None and not pin.origin for pin in self.pins)

    def __str__(self) -> str:
        return " ".join(map(str, self.pins))


def _parse_pin(word: str) -> Pin:
    if match := _FROM_ORIGIN.fullmatch(word):
        name, extras, where = match.groups("")
        return Pin(canonicalize_name(name), None, _extras(extras), Origin.parse(where))
    match = _PIN.fullmatch(word)
    if not match:
        raise ValueError(
            f"{word!r} is not a pinned package. Write it as name==version, name==latest, "
            "name @ PATH or name @ git+URL@REV."
        )
    name, extras, version = match.groups()
    try:
        parsed = None if version == "latest" else Version(version)
    except InvalidVersion:
        raise ValueError(
            f"{version!r} is not a version. Write it as in {name}==1.2.3 or {name}==latest."
        ) from None
    return Pin(canonicalize_name(name), parsed, _extras(extras))


def _extras(text: str | None) -> tuple[str, ...]:
    return tuple(sorted(text.split(","))) if text else ()


def _validate(value: object) -> Target:
    if not isinstance(value, str):
        raise ValueError('must be text in quotes, such as "vllm==0.9.1"')
    return Target.parse(value)


TargetField = Annotated[Target, PlainValidator(_validate, json_schema_input_type=str)]
