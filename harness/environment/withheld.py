"""What an emulated cell's environment does not install, because only a real device can use it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Self

from pydantic import Field, field_validator

from harness import tomlfile


class WithholdRule(tomlfile.Table):
    packages: list[str] = Field(default_factory=list)
    """Names, in which * stands for any text."""
    keep: list[str] = Field(default_factory=list)
    """Exceptions to `packages`."""
    modules: list[str] = Field(default_factory=list)
    """What `packages` are imported as."""
    files: dict[str, list[str]] = Field(default_factory=dict)
    """By package, glob patterns of its files below site-packages."""

    @field_validator("files")
    @classmethod
    def _check_files(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        for pattern in (pattern for patterns in files.values() for pattern in patterns):
            path = PurePosixPath(pattern)
            if path.is_absolute() or ".." in path.parts or len(path.parts) < 2 or "*" in path.parts[0]:
                raise ValueError(f'{pattern!r} must start with a folder of the package, as in "name/data/*"')
        return files

    def takes(self, name: str) -> bool:
        return _matches(name, self.packages) and not _matches(name, self.keep)


@dataclass(frozen=True)
class Withheld:
    packages: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def among(cls, names: Collection[str], rules: Iterable[WithholdRule]) -> Self:
        packages, modules = set[str](), set[str]()
        files: dict[str, tuple[str, ...]] = {}
        for rule in rules:
            if taken := set(filter(rule.takes, names)):
                packages |= taken
                modules |= {*rule.modules, *(name.replace("-", "_") for name in taken)}
            for name in sorted(set(rule.files).intersection(names)):
                files[name] = (*files.get(name, ()), *rule.files[name])
        return cls(tuple(sorted(packages)), tuple(sorted(modules)), files)

    @property
    def patterns(self) -> list[str]:
        return [pattern for patterns in self.files.values() for pattern in patterns]

    def describe(self) -> list[str]:
        return [*self.packages, *(f"{name}: {', '.join(paths)}" for name, paths in self.files.items())]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
