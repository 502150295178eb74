"""The lock of a target with a commit: that of its requirements, which other commits share, and the commit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.version import Version

from harness.environment.commits.build import CommitBuild
from harness.environment.commits.clones import Clones
from harness.environment.commits.locating import counted_as, unchanged_commit
from harness.environment.commits.project import Project
from harness.environment.commits.requirements import read_metadata, select
from harness.environment.commits.wheels import CommitWheels
from harness.environment.lock import Lock, LockedCommit, LockedPackage
from harness.environment.request import LockRequest
from harness.environment.resolver import today
from harness.index import Index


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
        shared = lock_of(
            replace(
                request,
                target=request.target.without(pin.name),
                as_of=build.as_of,
                leave_out=(*request.leave_out, pin.name),
                requires=select(listed, pin.extras, build),
                commit_rule=None,
            )
        )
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
