"""A column of the matrix: a target, and which day's dependencies it had."""

import datetime
import functools
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from packaging.version import Version

from harness.versions import Target

Day = datetime.date | Literal["own", "nightly"]
"""A day that was chosen; the release's own; or that of each run, as `latest` takes it."""

_PART = re.compile(r"(?:^|\s)([A-Za-z0-9][\w.-]*)(\[[\w.,-]*\])?(==|@)")
_REPOSITORY = re.compile(r"^git\+.*@(?=[^@]+$)")
_PARENT_FOLDERS = re.compile(r"^file://.*(?=/[^/]+$)")
_COMMIT = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}\b")


@dataclass(frozen=True)
class Column:
    target: str
    day: Day = "own"
    dependencies: frozenset[str] = frozenset()
    """Packages that are pinned beside the engine's, and do not make it another table's target."""

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Each package with its version or `@REF`. A plugin comes before the engine that it extends."""
        _, *pieces = _PART.split(self.target)
        parts = [
            (
                name,
                "@" * (sign == "@") + _brief(value.strip()) + (extras or ""),
            )
            for name, extras, sign, value in zip(*(pieces[start::4] for start in range(4)), strict=True)
        ]
        names = [name for name, _ in parts]
        plugins = {name for name in names if any(name.startswith(f"{other}-") for other in names)}
        return sorted(parts, key=lambda part: (part[0] in self.dependencies, part[0] not in plugins))

    @cached_property
    def engine(self) -> str:
        names = (name for name, _ in self.parts if name not in self.dependencies)
        return " + ".join(names) or ("Other targets" if self.target else "No target")

    @cached_property
    def versions(self) -> tuple[Version, ...] | None:
        """In the order of `parts`. None for a target that has no place among releases, such as a commit."""
        try:
            versions = Target.parse(self.target).versions
            return None if "@" in self.target else tuple(versions[name] for name, _ in self.parts)
        except (ValueError, KeyError):
            return None

    @cached_property
    def is_release(self) -> bool:
        return self.day == "own" and not self.dependencies and self.versions is not None

    @cached_property
    def heading(self) -> str:
        return self.parts[0][1] if self.parts else self.target or "Python alone"

    @cached_property
    def companions(self) -> list[str]:
        return [f"{name} {version}" for name, version in self.parts[1:]]

    @cached_property
    def day_note(self) -> str:
        return {"own": "", "nightly": "as of each run"}.get(str(self.day), f"as of {self.day}")

    @cached_property
    def label(self) -> str:
        """As in "0.9.0rc2 (vllm 0.9.1)"."""
        companions = f"({', '.join(self.companions)})" * bool(self.companions)
        return " ".join(filter(None, (self.heading, companions, self.day_note)))

    @cached_property
    def order(self) -> tuple[bool, bool, tuple[Version, ...], str, str]:
        return not self.is_release, self.versions is None, self.versions or (), self.target, str(self.day)


def _brief(origin: str) -> str:
    """A revision without its repository, or a checkout's own folder. A cell's page has the whole target."""
    return _COMMIT.sub(r"\1", _PARENT_FOLDERS.sub("…", _REPOSITORY.sub("", origin)))


@functools.lru_cache(maxsize=4096)
def column_of(target: str, day: Day, dependencies: frozenset[str] = frozenset()) -> Column:
    """Shared, so that each target is parsed once."""
    return Column(target, day, dependencies)
