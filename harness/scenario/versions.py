"""Targets, which pin the packages that a cell runs, and ranges of versions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Self
from urllib.parse import parse_qs, quote, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import PlainValidator

from harness.errors import UsageError

# Split several requirements that share one string, as in `vllm >= 0.7, < 0.9 torch==2.5.1`.

_STARTS_WITH_NAME = r"[A-Za-z0-9][\w.-]*(?:\s*\[[\w.,\s-]*\])?"
# `NAME @ WHERE`, or a bare path or URL. A path may hold spaces, so it ends only where a requirement begins.
_ORIGIN = re.compile(
    rf"(?:^|(?<=\s))(?:({_STARTS_WITH_NAME})\s*@\s*|(?=\.|~/|[\w+.-]*:?/))(\S.*?)(?=\s+{_STARTS_WITH_NAME}\s*(?:[=<>!@]|~=)|\s*$)"
)


def split_requirements(text: str) -> list[str]:
    """A commit or a checkout comes last, as `NAME@WHERE`. Its name is empty if the text gives none."""
    origins = [f"{''.join(name.split())}@{where}" for name, where in _ORIGIN.findall(text)]
    joined = " ".join(_ORIGIN.sub(" ", text).split())
    joined = re.sub(r" ?([<>=!~,\[]) ?", r"\1", joined).replace(" ]", "]")
    return [*joined.split(), *origins]


# Where a package comes from when it is not a release: a commit of a repository, or a folder as it stands.

_SCHEMES = ("file", "git", "http", "https", "ssh")
_SCP_LIKE = re.compile(r"([\w.-]+@[\w.-]+):/?(.+)")


@dataclass(frozen=True)
class Origin:
    url: str = field(repr=False)
    """It may hold credentials. Show `public_url`."""
    revision: str | None = None
    """None is a local folder with its uncommitted changes."""
    subdirectory: str = ""
    commit: str | None = None
    """What to build, in our own clone, once it has been looked up. It differs from `revision` only if there
    are uncommitted changes."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `PATH`, `file://PATH` or `git+URL[@REV][#subdirectory=DIR]`, or raise ValueError."""
        if not text.startswith("git+") and "://" not in text:
            return cls(repository_url(text))
        address, _, fragment = text.partition("#")
        subdirectory = subdirectory_in(fragment)
        if address.startswith("file://"):
            return cls(repository_url(address), None, subdirectory)
        if not address.startswith("git+"):
            raise ValueError(f"{_without_secrets(text)!r} is not a repository. Write it as git+URL@REV.")
        address, revision = address.removeprefix("git+"), "HEAD"
        if "@" in urlsplit(address).path:
            address, _, revision = address.rpartition("@")
        if not revision:
            raise ValueError("the revision after @ is missing. Write it as git+URL@REV.")
        return cls(repository_url(address), unquote(revision), subdirectory)

    @property
    def public_url(self) -> str:
        return _without_secrets(self.url)

    @property
    def folder(self) -> Path | None:
        parts = urlsplit(self.url)
        return Path(unquote(parts.path)) if parts.scheme == "file" else None

    def __str__(self) -> str:
        fragment = f"#subdirectory={quote(self.subdirectory)}" * bool(self.subdirectory)
        if self.revision is None:
            return f"{self.public_url}{fragment}"
        return f"git+{self.public_url}@{quote(self.revision, safe='/+~^')}{fragment}"


def subdirectory_in(fragment: str) -> str:
    """The folder that the part of a URL after `#` names, or raise ValueError."""
    folder = PurePosixPath(parse_qs(fragment).get("subdirectory", [""])[0])
    if folder.is_absolute() or ".." in folder.parts:
        raise ValueError(f"the subdirectory {str(folder)!r} lies outside the repository.")
    return "/".join(folder.parts)


def repository_url(text: str) -> str:
    """Give the one spelling of a path or a URL, or raise ValueError."""
    if "://" not in text and (match := _SCP_LIKE.fullmatch(text)):
        return f"ssh://{match[1]}/{match[2]}"
    if "://" not in text:
        try:
            return Path(text).expanduser().resolve().as_uri()
        except RuntimeError:  # An unknown user's home, or a loop of links.
            raise ValueError(f"{text!r} leads to no folder. Give its full path.") from None
    parts = urlsplit(text)
    if parts.scheme not in _SCHEMES:
        raise ValueError(f"git cannot fetch from {_without_secrets(text)!r}. Use a path, https:// or ssh://.")
    return Path(unquote(parts.path)).resolve().as_uri() if parts.scheme == "file" else text.rstrip("/")


def locate_repository(text: str) -> Origin:
    try:
        address, _, folder = text.removeprefix("git+").partition("#subdirectory=")
        return Origin(repository_url(address), "HEAD", subdirectory_in(f"subdirectory={folder}"))
    except ValueError as error:
        raise UsageError(f"--repo: {error}") from None


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    user_info, _, host = parts.netloc.rpartition("@")
    user = "git@" * (user_info == "git")  # Any other name may be a token.
    return f"{parts.scheme}://{user}{host}{parts.path}"


# A target: the pinned packages that a cell runs.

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
        return f"{self.name}{extras}=={self.version or 'latest'}".removeprefix("==")


OWN_ENGINE = Pin("", None)
"""A bare `latest`, until the scenario is known."""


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


def _validate_target(value: object) -> Target:
    if not isinstance(value, str):
        raise ValueError('must be text in quotes, such as "vllm==0.9.1"')
    return Target.parse(value)


TargetField = Annotated[Target, PlainValidator(_validate_target, json_schema_input_type=str)]


# A range: specifiers for one or more packages, all of which must match.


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


def _validate_range(value: object) -> Range:
    if not isinstance(value, str):
        raise ValueError('must be text in quotes, such as "vllm>=0.7,<0.9"')
    return Range.parse(value)


RangeField = Annotated[Range, PlainValidator(_validate_range, json_schema_input_type=str)]
