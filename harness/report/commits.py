"""Where the targets that are commits stand in their repository's history, and their subjects."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.report.runs import Run
from harness.scenario.versions import Target

_COMMIT = re.compile(r"@([0-9a-f]{40})(?![0-9a-f])")


class Placed(NamedTuple):
    subject: str
    place: tuple[float, ...]
    """To sort by."""


def commit_of(target: str) -> str | None:
    """For a checkout with uncommitted changes, the commit below them."""
    return match[1] if (match := _COMMIT.search(target)) else None


def place_commits(runs: Sequence[Run]) -> dict[str, Placed]:
    """By target. `runs` come oldest first.

    A result says where its commit stands, or else a clone on this machine may. Commits of which neither
    knows come last, in the order in which they first ran: for a branch that runs each night, that is right.
    """
    first_run: dict[str, float] = {}
    known: dict[str, tuple[str, int]] = {}
    for run in (run for run in runs if "@" in run.facts.target):
        first_run.setdefault(run.facts.target, run.started.timestamp())
        if run.facts.commit and (commit := commit_of(run.facts.target)):
            known[commit] = run.facts.commit
    known |= _ask_clones([target for target in first_run if commit_of(target) not in known])
    placed = {}
    for target, started in first_run.items():
        subject, generation = known.get(commit_of(target) or "", ("", float("inf")))
        has_changes = "+changes." in target
        prefix = "Uncommitted changes on: " * bool(subject and has_changes)
        placed[target] = Placed(prefix + subject, (generation, has_changes, started))
    return placed


def _ask_clones(targets: Sequence[str]) -> dict[str, tuple[str, int]]:
    if not (targets := list(filter(commit_of, targets))):
        return {}
    # Most reports have no commit, and do not pay for these imports.
    from harness import locations
    from harness.environment.commits.clones import clone_in
    from harness.environment.commits.history import describe_commits

    wanted: dict[tuple[Path | None, ...], set[str]] = defaultdict(set)
    for target in targets:
        try:
            pin = Target.parse(target).unreleased
        except ValueError:
            continue
        if pin and pin.origin and pin.origin.revision and (commit := commit_of(target)):
            wanted[clone_in(locations.cache(), pin.origin.public_url), pin.origin.folder].add(commit)
    found: dict[str, tuple[str, int]] = {}
    for repositories, commits in wanted.items():
        for repository in filter(None, repositories):
            if (unknown := commits - found.keys()) and os.path.isdir(repository):  # noqa: PTH112
                found |= describe_commits(repository, unknown)
    return found
