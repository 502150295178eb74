"""From a revision or a checkout to the lock of a target."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.environment.commits.clones import Clone, Clones, ask, commit_changes
from harness.environment.commits.followers import version_of
from harness.environment.commits.project import BuildRules, CommitBuild, Project
from harness.environment.commits.wheels import CommitWheels, read_metadata
from harness.environment.index.releases import Index
from harness.environment.lock import Lock, LockedCommit, LockedPackage
from harness.environment.recipes import Pairings
from harness.environment.request import LockRequest
from harness.environment.resolver import today
from harness.errors import SetupError, UsageError
from harness.scenario.versions import Origin, Pin

# Pin a revision or a checkout to one commit of our own clone. Nothing is built.

_CHANGED = "+changes."


@dataclass(frozen=True)
class Locator:
    clones: Clones
    rules: BuildRules
    cache: Path
    pairings: Pairings = field(default_factory=Pairings)

    def locate(self, pin: Pin, likely_names: Collection[str]) -> Pin:
        """Fill in the commit, the name and, if the files tell it, the version. Raises UsageError.

        A commit's own faults are left for its build: to `git bisect run`, exit code 2 would mean bad.
        """
        origin = pin.origin
        if origin is None or (origin.commit and pin.name):
            return pin
        clone = self.clones.open(origin, may_be_plain=origin.revision is None or _CHANGED in origin.revision)
        if origin.folder and clone.checkout and origin.folder.is_relative_to(clone.checkout):
            within = origin.folder.relative_to(clone.checkout) / origin.subdirectory
            origin = replace(origin, url=clone.checkout.as_uri(), subdirectory="/".join(within.parts))
        revision, commit = self._commit(origin, clone)
        folders = [origin.subdirectory] if origin.subdirectory else self.rules.subdirectories(pin.name)
        projects = [Project(clone, commit, folder) for folder in folders]
        project = next(
            (item for item in projects if item.exists and (pin.name or item.name)),
            Project(clone, commit, origin.subdirectory),
        )
        name = pin.name or project.name or (min(likely_names) if len(likely_names) == 1 else None)
        if name is None:
            raise UsageError(
                f"The files of {origin.public_url} do not say which package it is. Write it as NAME @ PATH."
            )
        located = replace(origin, revision=revision, commit=commit, subdirectory=project.subdirectory)
        version = version_of(project, self.pairings.led_by(name))
        return Pin(name, version and counted_as(version, commit), pin.extras, located)

    def _commit(self, origin: Origin, clone: Clone) -> tuple[str, str]:
        """Give the revision to show, and the commit to build."""
        if origin.revision and _CHANGED in origin.revision:  # As a stored result spells it.
            made = ask(
                clone.folder, "rev-parse", "--verify", f"{origin.revision.split(_CHANGED)[1]}^{{commit}}"
            )
            if made is None:
                raise UsageError(
                    f"The cache no longer has the changes of {origin}. Name the checkout itself."
                )
            return origin.revision, made
        if origin.revision:
            commit = clone.commit(origin.revision)
            return commit, commit
        assert origin.folder
        head = clone.commit("HEAD") if clone.checkout and clone.has("HEAD") else None
        if head and ask(origin.folder, "rev-parse", "--is-inside-work-tree") != "true":
            return head, head
        commit = commit_changes(clone, origin.folder, head, self.cache)
        return (commit if commit == head else f"{head or 'files'}{_CHANGED}{commit[:12]}"), commit


def counted_as(version: Version, commit: str) -> Version:
    """The local part tells it from the release, and leaves it within the same ranges."""
    return Version(f"{version.public}+g{commit[:12]}")


def with_changes(pin: Pin, commit: str) -> Pin:
    """The pin of a commit that we have made on top of the pin's own."""
    assert pin.origin
    revision = f"{unchanged_commit(pin.origin) or 'files'}{_CHANGED}{commit[:12]}"
    origin = replace(pin.origin, revision=revision, commit=commit)
    return replace(pin, version=pin.version and counted_as(pin.version, commit), origin=origin)


def unchanged_commit(origin: Origin) -> str | None:
    """The commit that the user's repository has too, below any uncommitted changes."""
    commit = (origin.revision or "").partition(_CHANGED)[0]
    return None if commit == "files" else commit


# What a commit's package asks for, in the form that the resolver takes.


def select(listed: Iterable[str], extras: Iterable[str], build: CommitBuild) -> tuple[str, ...]:
    """Those that hold for these extras and this Python. An extra may ask for others of the same package."""
    try:
        requirements = [Requirement(text) for text in listed]
    except InvalidRequirement as error:
        raise SetupError(f"{build} has a requirement that cannot be read: {error}") from None
    python = build.python.split(".")
    facts = {
        "python_version": ".".join(python[:2]),
        "python_full_version": ".".join([*python, "0"][:3]),
        "platform_machine": build.architecture,
    }
    wanted, chosen = ["", *extras], set()
    for extra in wanted:  # It grows meanwhile.
        for item in requirements:
            if item.marker and not item.marker.evaluate({**facts, "extra": extra}):
                continue
            if canonicalize_name(item.name) == build.name:
                wanted += sorted(item.extras - set(wanted))
            else:
                unmarked = Requirement(str(item))
                unmarked.marker = None
                chosen.add(str(unmarked))
    return tuple(sorted(chosen))


# The lock of a target with a commit: that of its requirements, which other commits share, and the commit.


@dataclass(frozen=True)
class CommitLocks:
    clones: Clones
    wheels: CommitWheels
    index: Index

    def build_for(self, request: LockRequest) -> CommitBuild:
        pin = request.target.unreleased
        assert pin and pin.origin and pin.origin.commit and request.commit_rule, "It has not been located."
        project = Project(
            self.clones.open(pin.origin, may_be_plain=True), pin.origin.commit, pin.origin.subdirectory
        )
        published, day = unchanged_commit(pin.origin), request.as_of
        if day is None:
            days = [self.index.release(*release).day for release in request.target.releases.items()]
            day = min(
                today(), max(filter(None, [project.clone.day(published) if published else today(), *days]))
            )
        rule = request.commit_rule
        return CommitBuild(
            project, rule, request.python, request.architecture, day, published, request.emulated
        )

    def built_version(self, request: LockRequest) -> Version:
        """For a commit that neither states its version nor follows a tag."""
        build = self.build_for(request)
        with self.wheels.open(build) as wheel:
            return counted_as(Version(read_metadata(wheel)["Version"]), build.project.commit)

    def resolve(self, request: LockRequest, lock_of: Callable[[LockRequest], Lock]) -> Lock:
        build, pin = self.build_for(request), request.target.unreleased
        assert pin and pin.version
        if build.rule.requirements:
            listed = build.project.requirements(build.rule.requirements)
        else:
            with self.wheels.open(build) as wheel:
                listed = read_metadata(wheel).get_all("Requires-Dist", [])
        shared = lock_of(request.requiring(pin.name, select(listed, pin.extras, build), build.as_of))
        own = LockedPackage(
            pin.name, pin.version, (), 0, commit=LockedCommit(build.project.commit, build.manner)
        )
        return replace(
            shared,
            target=" ".join(
                f"{pin.name}@{build.project.commit}" if item.origin else str(item)
                for item in request.target.pins
            ),
            as_of=build.as_of,
            provisional_on=today() if build.as_of >= today() else None,
            packages=tuple(sorted((*shared.packages, own), key=lambda package: package.name)),
        )
