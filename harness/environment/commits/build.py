"""Everything that decides the wheel of a commit."""

import datetime
from dataclasses import dataclass

from harness.digests import digest_value
from harness.environment.commits.project import Project
from harness.environment.commits.rules import BuildRule


@dataclass(frozen=True)
class CommitBuild:
    project: Project
    rule: BuildRule
    python: str
    architecture: str
    as_of: datetime.date
    """The day of the build's own tools. It is no part of the key: a wheel is not built anew each day."""
    published: str | None
    """The commit that may have a prebuilt wheel: itself, or the one below its uncommitted changes."""
    emulated: bool = False
    """Whether it is for an emulated cell, so that its tools come without what only a device can use."""

    @property
    def name(self) -> str:
        return self.rule.package

    @property
    def manner(self) -> str:
        rule = self.rule
        how = [rule.env, rule.tools, rule.wheels, rule.requirements, self.project.subdirectory]
        return digest_value([self.name, *how, self.python, self.architecture])

    def __str__(self) -> str:
        return f"{self.name} at {self.project.commit[:12]}"
