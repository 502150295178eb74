"""Turn the options of `repro verify` into a cell before the change and a cell after it."""

import datetime
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import locations
from harness.environment.commits.clones import find_checkout
from harness.environment.commits.locking import unchanged_commit
from harness.environment.commits.project import BUILD_FILES, Project
from harness.environment.patches import Diff
from harness.environment.recipes import Pairing
from harness.environment.resolver import today
from harness.errors import UsageError
from harness.run.cell import Cell
from harness.run.patching import lay_patch
from harness.run.selection import check_releases
from harness.run.services import Services
from harness.scenario.versions import Origin, Pin, Target, locate_repository
from harness.verify import bases

_GITHUB = re.compile(r"https://github\.com/[\w.-]+/[\w.-]+")


@dataclass(frozen=True)
class Wishes:
    before: str | None = None
    after: str | None = None
    repository: str | None = None
    base: str | None = None
    pull_request: int | None = None
    diff: Diff | None = None
    at: Target = field(default_factory=Target)

    def __post_init__(self) -> None:
        if self.pull_request is not None and (self.after or self.diff):
            raise UsageError("--pr is the change itself. Leave out --after and --patch.")
        if self.at.unreleased:
            raise UsageError("--at holds releases still. Give a commit or a checkout as --before or --after.")


@dataclass(frozen=True)
class Sides:
    blank: Cell
    """With no target."""
    wishes: Wishes
    services: Services

    def choose(self) -> tuple[Cell, Cell]:
        """Raises UsageError, and builds nothing."""
        targets = self._with_companions(*self._named())
        before, after = (check_releases(self._cell(item), self.services, from_file=False) for item in targets)
        before, after = self._on_one_day(before, after)
        if self.wishes.diff:
            return before, lay_patch(after, self.wishes.diff, self.services)
        if _contents(before.target) == _contents(after.target):
            raise UsageError(
                f"Before and after are the same: {after.target}. Make the change first, or pass --before. "
                f"{bases.SHALLOW}"
            )
        return before, after

    def _cell(self, target: Target) -> Cell:
        return replace(self.blank, target=target)

    @property
    def _reported(self) -> Target:
        return self.blank.scenario.document.versions.targets[0]

    # What the options name

    def _named(self) -> tuple[Target, Target]:
        wishes = self.wishes
        before = None if wishes.before is None else self._parse("--before", wishes.before)
        after = None if wishes.after is None else self._parse("--after", wishes.after)
        if wishes.pull_request is not None:
            ends = bases.pull_request(wishes.pull_request, self._home(), wishes.base, self.services.clones)
            return before or self._locate(ends[0]), self._subject(self._locate(ends[1]))
        if wishes.diff:
            after = after or before or self._under_the_patch()
            return before or after, after
        after = after or self._subject(self._locate(self._checkout()))
        return before or self._start_of(after), after

    def _parse(self, option: str, text: str) -> Target:
        """What is no target, and no folder, is a revision."""
        is_target = re.search(r"[=<>]|://|^[\w.-]+(\[.*\])?\s*@(?!\{)|^[./~]", text) or os.path.isdir(text)  # noqa: PTH112
        try:
            if not text.strip():
                raise ValueError("it is empty. Give a target or a revision.")
            if is_target:
                return self._pinned(Target.parse(text))
            return self._locate(replace(self._checkout(), revision=text))
        except (ValueError, UsageError) as error:
            raise UsageError(f"{option}: {error}") from None

    def _locate(self, origin: Origin) -> Target:
        return self._pinned(Target((Pin("", None, origin=origin),)))

    def _pinned(self, target: Target) -> Target:
        target = self.services.pin_commit(self._cell(target)).target
        if (pin := target.unreleased) and (origin := pin.origin) and origin.commit:
            clone = self.services.clones.open(origin, may_be_plain=True)
            if not Project(clone, origin.commit, origin.subdirectory).exists:
                raise UsageError(
                    f"{origin.folder or origin.public_url} has no pyproject.toml or setup.py. "
                    "Name the checkout of the package that the change is to."
                )
        return target

    def _checkout(self) -> Origin:
        if (text := self.wishes.repository) is not None:
            origin = locate_repository(text)
            self.services.clones.open(origin)
            return replace(origin, revision=None) if origin.folder else origin
        if (top := find_checkout(here := Path.cwd().resolve())) is None:
            raise UsageError(
                f"{here} is not a git checkout. Run this in one, pass --repo, or name targets with "
                "--before and --after."
            )
        within = (folder for folder in (here, *here.parents) if folder.is_relative_to(top))
        package = next((at for at in within if any((at / name).exists() for name in BUILD_FILES)), top)
        return Origin(package.as_uri())

    def _subject(self, target: Target) -> Target:
        """A checkout that nobody has named may be the wrong one, and then says nothing about the bug."""
        if self.wishes.repository is None and not self._is_about(target):
            raise UsageError(
                f"This is a checkout of {target.names[0]}, and {self.blank.scenario.id} is about "
                f"{' and '.join(self._reported.names)}. Pass --repo, or --before and --after."
            )
        return target

    def _is_about(self, target: Target) -> bool:
        listed = {name for item in self.blank.scenario.document.versions.targets for name in item.names}
        return not listed or listed.issuperset(target.names)

    def _own_checkout(self) -> Origin | None:
        """None if no --repo is given, and the working folder is not a checkout of the scenario's package."""
        try:
            origin = self._checkout()
            self._subject(self._locate(replace(origin, revision="HEAD")))
        except UsageError:
            if self.wishes.repository is not None:
                raise
            return None
        return origin

    def _home(self) -> Origin:
        """Of the pull request."""
        if origin := self._own_checkout():
            return origin
        reported_at = _GITHUB.match(self.blank.scenario.document.url or "")
        return Origin(reported_at[0]) if reported_at else self._checkout()

    def _under_the_patch(self) -> Target:
        origin = self._own_checkout()
        return self._locate(replace(origin, revision="HEAD")) if origin else self._pinned(self._reported)

    def _start_of(self, after: Target) -> Target:
        if not ((pin := after.unreleased) and (origin := pin.origin)):
            return self._pinned(self._reported)
        if (head := unchanged_commit(origin)) is None:
            raise UsageError(
                f"{origin.folder} is not a git checkout, so it has no merge base. Pass --before."
            )
        clone = self.services.clones.open(origin)
        start = bases.merge_base(clone, head, self.wishes.base)
        is_a_revision = self.wishes.after is not None and not os.path.isdir(self.wishes.after)  # noqa: PTH112
        if start == origin.commit and is_a_revision:  # It is on the main line already.
            start = bases.parent(clone, start)
        earlier = replace(pin, version=None, origin=replace(origin, revision=start, commit=None))
        return self._pinned(after.with_pins(earlier))

    # The same dependencies for both

    def _with_companions(self, before: Target, after: Target) -> tuple[Target, Target]:
        """A package that one side leaves out comes from the other, or else from the reported target."""
        for pin in (pin for side in (before, after) for pin in side.pins):
            if pin.name in self.wishes.at.names and (pin.origin or self._is_named(pin)):
                raise UsageError(f"--at holds {pin.name} still, and a side names it too. Leave one out.")
        filled = [_releases(other).with_pins(*own.pins) for own, other in ((before, after), (after, before))]
        if filled[0] != filled[1]:  # Otherwise the change is that very package.
            before, after = filled
        before, after = (side.with_pins(*self.wishes.at.pins) for side in (before, after))
        pairings = (pairing for name in after.names for pairing in self.services.pairings.led_by(name))
        followers = [self._follower(item, after) for item in pairings if item.follower not in after.names]
        shared = _releases(self._reported).with_pins(*followers)
        return shared.with_pins(*before.pins), shared.with_pins(*after.pins)

    def _is_named(self, pin: Pin) -> bool:
        """Whether the user has asked for it, and --at for another release."""
        texts = f"{self.wishes.before} {self.wishes.after}"
        return pin not in self.wishes.at.pins and str(pin) in texts.split()

    def _follower(self, pairing: Pairing, after: Target) -> Pin:
        (leader,) = (pin for pin in after.pins if pin.name == pairing.leader)
        if leader.origin:
            return self.services.follower_of(self._cell(after), pairing)
        listed = (item for item in self.blank.scenario.document.versions.targets if leader in item.pins)
        for pin in (pin for item in listed for pin in item.pins if pin.name == pairing.follower):
            return pin
        return pairing.follower_of(leader.version or self.services.index.latest(leader.name).version)

    def _on_one_day(self, before: Cell, after: Cell) -> tuple[Cell, Cell]:
        """With each side's own day, a dependency's release would be put down to the change."""
        if self.blank.environment.as_of or before.target == after.target:
            return before, after
        days = [cell.as_of or self._day(cell.target) for cell in (before, after)]
        day = max(filter(None, days), default=None)
        before, after = (
            cell if own == day else replace(cell, as_of=day)
            for cell, own in zip((before, after), days, strict=True)
        )
        return before, after

    def _day(self, target: Target) -> datetime.date | None:
        days = [self.services.index.release(*release).day for release in target.releases.items()]
        if (pin := target.unreleased) and pin.origin:
            commit = unchanged_commit(pin.origin)
            clone = self.services.clones.open(pin.origin, may_be_plain=True)
            days.append(min(today(), clone.day(commit)) if commit else today())
        return max(filter(None, days), default=None)


def results_folder() -> Path:
    """Where results go unless the user says: never into a checkout."""
    is_in_checkout = any((folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents))
    return locations.cache() / "verified" if is_in_checkout else Path("reports")


def _releases(target: Target) -> Target:
    return Target(tuple(pin for pin in target.pins if not pin.origin))


def _contents(target: Target) -> list[object]:
    """One commit may be named through two repositories."""
    return [pin.origin.commit if pin.origin else pin for pin in target.pins]
