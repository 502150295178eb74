"""Pin a revision or a checkout to one commit of our own clone. Nothing is built."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from harness.environment.commits.changes import commit_changes
from harness.environment.commits.clones import Clone, Clones
from harness.environment.commits.git import ask
from harness.environment.commits.project import Project
from harness.environment.commits.rules import BuildRules
from harness.errors import UsageError
from harness.versions import Origin, Pin

_CHANGED = "+changes."


@dataclass(frozen=True)
class Locator:
    clones: Clones
    rules: BuildRules
    cache: Path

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
        version = project.version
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


def unchanged_commit(origin: Origin) -> str | None:
    """The commit that the user's repository has too, below any uncommitted changes."""
    commit = (origin.revision or "").partition(_CHANGED)[0]
    return None if commit == "files" else commit
