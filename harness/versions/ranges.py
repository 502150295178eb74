"""A range: specifiers for one or more packages, all of which must match."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import PlainValidator

from harness.versions.words import split_requirements


@dataclass(frozen=True)
class Range:
    text: str
    specifiers: tuple[tuple[str, tuple[Specifier, ...]], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `vllm>=0.7,<0.9 torch==2.5.1` or `*`, or raise ValueError."""
        if text.strip() == "*":
            return cls("*", ())
        problem = ValueError(f'{text!r} is not a range of versions. Write it as in "vllm>=0.7,<0.9", or "*".')
        try:
            requirements = [Requirement(word) for word in split_requirements(text)]
        except InvalidRequirement:
            raise problem from None
        # A bare version would pass for a package's name, and never match.
        if not requirements or any(
            item.url or item.marker or item.name.lstrip("v")[:2].replace(".", "").isdigit()
            for item in requirements
        ):
            raise problem
        return cls(
            text, tuple((canonicalize_name(item.name), tuple(item.specifier)) for item in requirements)
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.specifiers)

    def matches(self, versions: Mapping[str, Version]) -> bool:
        return all(
            name in versions and all(_allows(specifier, versions[name]) for specifier in specifiers)
            for name, specifiers in self.specifiers
        )

    def excludes(self, versions: Mapping[str, Version]) -> bool:
        """Whether these versions rule out a match, whatever else is installed beside them."""
        return any(
            name in versions and not all(_allows(specifier, versions[name]) for specifier in specifiers)
            for name, specifiers in self.specifiers
        )

    def __str__(self) -> str:
        return self.text


def any_matches(ranges: Iterable[Range], versions: Mapping[str, Version]) -> bool:
    return any(item.matches(versions) for item in ranges)


def _allows(specifier: Specifier, version: Version) -> bool:
    # For pip, 0.9.1rc1 is not below 0.9.1 and 0.4.4.post3 is not above 0.4.4. For a bug's lifetime they are.
    if specifier.operator == "<":
        return Version(version.public) < Version(specifier.version)
    if specifier.operator == ">":
        return Version(version.public) > Version(specifier.version)
    return specifier.contains(version, prereleases=True)


def _validate(value: object) -> Range:
    if not isinstance(value, str):
        raise ValueError('must be text in quotes, such as "vllm>=0.7,<0.9"')
    return Range.parse(value)


RangeField = Annotated[Range, PlainValidator(_validate, json_schema_input_type=str)]
