"""Read `--good` and `--bad`."""

import datetime
import re
from dataclasses import dataclass, replace

from harness.environment.index.releases import Index
from harness.environment.recipes import Pairings
from harness.environment.resolver import today
from harness.errors import UsageError
from harness.scenario.fields import parse_day
from harness.scenario.versions import Target

_DAY = re.compile(r"\d{4}-\d\d?-\d\d?|today")
_BARE_VERSION = re.compile(r"\d+\.\d[\w.+]*|latest")


@dataclass(frozen=True)
class Days:
    good: datetime.date
    bad: datetime.date


@dataclass(frozen=True)
class Releases:
    name: str
    """Of the package that moves."""
    good: Target
    bad: Target

    @property
    def finds_fix(self) -> bool:
        return self.good.versions[self.name] > self.bad.versions[self.name]

    @property
    def shared(self) -> Target:
        return Target(tuple(pin for pin in self.good.pins if pin in self.bad.pins))


def parse(good: str, bad: str, reported: Target, pairings: Pairings, index: Index) -> Days | Releases:
    kind = _same_kind(good, bad)
    if kind == "a revision":
        raise UsageError(
            f"{good!r} is neither a release nor a day. Write the ends as name==version or YYYY-MM-DD, "
            "or pass --repo to search commits."
        )
    if kind == "a day":
        days = Days(_day("--good", good), _day("--bad", bad))
        check_different(days.good, days.bad)
        return days
    targets = (
        _target("--good", good, reported, pairings, index),
        _target("--bad", bad, reported, pairings, index),
    )
    return Releases(_moving(*targets, pairings), *targets)


def check_revisions(good: str, bad: str) -> None:
    """A tag may look like a version or a day, so only `name==version` is certainly not a revision."""
    for option, text in (("--good", good), ("--bad", bad)):
        if "==" in text:
            raise UsageError(
                f"{option} is a release, and with --repo both ends are revisions: they are of different "
                "kinds. Name a commit or a tag, or leave out --repo."
            )


def check_different(good: object, bad: object) -> None:
    if good == bad:
        raise UsageError(f"--good and --bad are the same, {good}. Give two different ends.")


def is_day(text: str) -> bool:
    return _DAY.fullmatch(text.strip()) is not None


def leaders(names: tuple[str, ...], pairings: Pairings) -> list[str]:
    followers = {follower for name in names for follower in pairings.followers(name)}
    return [name for name in names if name not in followers]


def _kind(text: str) -> str:
    if is_day(text):
        return "a day"
    return "a release" if re.search("[=<>]", text) or _BARE_VERSION.fullmatch(text) else "a revision"


def _same_kind(good: str, bad: str) -> str:
    if _kind(good) != _kind(bad):
        raise UsageError(
            f"The ends are of different kinds: --good is {_kind(good)}, and --bad is {_kind(bad)}. "
            "Give two releases, two days, or two revisions with --repo."
        )
    return _kind(good)


def _day(option: str, text: str) -> datetime.date:
    try:
        day = parse_day(text.strip())
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None
    if day > today():
        raise UsageError(f"{option}: {day} has not come yet. Name today, or an earlier day.")
    return day


def _target(option: str, text: str, reported: Target, pairings: Pairings, index: Index) -> Target:
    """A bare version is one of the package that the scenario reports on."""
    if _BARE_VERSION.fullmatch(text) and len(names := leaders(reported.names, pairings)) == 1:
        text = f"{names[0]}=={text}"
    try:
        target = Target.parse(text)
        if target.unreleased:
            raise ValueError("an end is a release. Pass --repo to search commits.")
        found = (
            index.release(pin.name, pin.version) if pin.version else index.latest(pin.name)
            for pin in target.pins
        )
        return Target(
            tuple(replace(pin, version=item.version) for pin, item in zip(target.pins, found, strict=True))
        )
    except (ValueError, UsageError) as error:
        raise UsageError(f"{option}: {error}") from None


def _moving(good: Target, bad: Target, pairings: Pairings) -> str:
    differing = tuple(
        name
        for name in sorted({*good.names, *bad.names})
        if good.versions.get(name) != bad.versions.get(name)
    )
    if not differing:
        check_different(good, good)
    moving = leaders(differing, pairings)
    if len(moving) > 1 or moving[0] not in good.names or moving[0] not in bad.names:
        raise UsageError(
            f"The ends name different packages, or differ in several: {good} and {bad}. "
            "Give two releases of one package, and hold others still with --at."
        )
    return moving[0]
