"""Everything that decides what a lock holds. Its digest finds the lock again, with no network."""

import dataclasses
import datetime
import platform
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from harness.environment.commits.project import BuildRule
from harness.environment.recipes import Device, Recipe, Recipes, SdistBuild
from harness.errors import UsageError
from harness.files import digest_value
from harness.scenario.format import Environment
from harness.scenario.versions import Pin, Target


@dataclass(frozen=True)
class LockRequest:
    target: Target
    python: str
    architecture: str
    as_of: datetime.date | None
    """None is the day of the target's newest release."""
    add: tuple[str, ...]
    override: tuple[str, ...]
    leave_out: tuple[str, ...]
    from_sdist: Mapping[str, SdistBuild]
    commit_rule: BuildRule | None = None
    """How the target's commit is built, if it has one."""
    requires: tuple[str, ...] = ()
    """What a commit asks for. Unlike `add`, none of it ignores the date."""
    emulated: bool = False
    """It decides how a commit is built, and is no part of the digest."""
    vouched: "LockRequest | None" = None
    """If a confined scenario asks for more than engines: the request without that. Only what its lock holds
    may be built. This is no part of the digest."""

    @classmethod
    def make(
        cls,
        target: Target,
        device: Device,
        environment: Environment,
        recipes: Recipes,
        architecture: str = "",
    ) -> Self:
        """Combine a scenario's wishes with the recipes. What the user pins wins over any recipe."""
        matching = recipes.matching(target.versions, device)
        _check_needs(target, matching)
        releases = (str(pin) for pin in target.pins if not pin.origin)
        pinned = {name_of(text): text for text in (*environment.add, *releases) if is_exact(text)}
        overrides = {name_of(text): text for recipe in matching for text in recipe.override}
        added = (
            text
            for recipe in matching
            for text in recipe.add
            if name_of(text) not in {*pinned, *target.names}
        )
        left_out = {canonicalize_name(name) for recipe in matching for name in recipe.leave_out}
        pythons = (environment.python, *(recipe.python for recipe in reversed(matching)))
        python = next(filter(None, pythons), f"{sys.version_info.major}.{sys.version_info.minor}")
        known = Target(tuple(pin for pin in target.pins if pin.origin or pin.name in recipes.packages))
        vouched = None
        if environment.confined and (environment.add or known != target):
            vouched = cls.make(
                known, device, environment.model_copy(update={"add": []}), recipes, architecture
            )
            vouched = dataclasses.replace(vouched, python=python)
        return cls(
            target=Target(tuple(_with_extras(pin, matching) for pin in target.pins)),
            python=python,
            architecture=architecture or platform.machine(),
            as_of=environment.as_of,
            add=tuple(sorted({*added, *environment.add})),
            override=tuple(sorted(pinned.get(name, text) for name, text in overrides.items())),
            leave_out=tuple(sorted(left_out - {*target.names, *map(name_of, environment.add)})),
            from_sdist={
                name: build
                for recipe in matching
                for name, build in recipe.from_sdist.items()
                if name in target.names
            },
            emulated=device == "emulated",
            vouched=vouched,
        )

    def building_commit(self, rule: BuildRule) -> Self:
        """A recipe that builds the package from its sdist builds its commits in the same way."""
        from_sdist, vouched = dict(self.from_sdist), self.vouched and self.vouched.building_commit(rule)
        if build := from_sdist.pop(rule.package, None):
            rule = rule.model_copy(
                update={"env": build.env, "requirements": build.requirements, "wheels": None}
            )
        return dataclasses.replace(self, from_sdist=from_sdist, commit_rule=rule, vouched=vouched)

    def requiring(self, name: str, requires: tuple[str, ...], as_of: datetime.date) -> Self:
        """With what the commit of `name` asks for, in place of that commit."""
        return dataclasses.replace(
            self,
            target=self.target.without(name),
            as_of=as_of,
            leave_out=(*self.leave_out, name),
            requires=requires,
            commit_rule=None,
            vouched=self.vouched and self.vouched.requiring(name, requires, as_of),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.target.pins or self.add or self.requires)

    @property
    def exact_names(self) -> set[str]:
        """The packages that are pinned by name, and so ignore the date."""
        return {
            *self.target.names,
            *(name_of(text) for text in (*self.add, *self.override) if is_exact(text)),
        }

    @property
    def file_name(self) -> str:
        label = "+".join(f"{pin.name}-{pin.version}" for pin in self.target.pins) or "python"
        label = re.sub(r"[^\w.+-]", "_", label)[:120]
        return f"{label}.{self.architecture}.{self._digest()}.txt"

    def _digest(self) -> str:
        pins = [(pin.name, canonicalize_version(str(pin.version)), pin.extras) for pin in self.target.pins]
        builds = {name: (build.requirements, build.env) for name, build in self.from_sdist.items()}
        day = self.as_of and self.as_of.isoformat()
        parts: list[object] = [pins, self.python, day, self.add, self.override, self.leave_out, builds]
        if self.requires:
            parts.append(self.requires)
        if (pin := self.target.unreleased) and pin.origin and self.commit_rule:
            parts += [pin.origin.commit, pin.origin.subdirectory, self.commit_rule.model_dump()]
        return digest_value(parts)


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def is_exact(requirement: str) -> bool:
    specifiers = Requirement(requirement).specifier
    return any(item.operator in ("==", "===") and not item.version.endswith("*") for item in specifiers)


def _with_extras(pin: Pin, recipes: Iterable[Recipe]) -> Pin:
    extras = {extra for recipe in recipes for extra in recipe.extras.get(pin.name, ())}
    return dataclasses.replace(pin, extras=tuple(sorted({*pin.extras, *extras})))


def _check_needs(target: Target, recipes: Iterable[Recipe]) -> None:
    for recipe in recipes:
        for name in recipe.needs:
            if name not in target.names:
                raise UsageError(
                    f"The target {str(target)!r} needs {name} too. {recipe.why} Add {name}==VERSION to it."
                )
