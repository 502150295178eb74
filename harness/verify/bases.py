"""Find where a change begins and ends in a repository's history. The repository is only read."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.environment.commits.clones import Clone, Clones, ask
from harness.errors import SetupError, UsageError
from harness.scenario.versions import Origin, repository_url

_MAIN_LINES = ("HEAD", "main", "master", "trunk", "develop")
_SHALLOW = "If the checkout is shallow, run `git fetch --unshallow`, or set `fetch-depth: 0` on GitHub."


def merge_base(clone: Clone, head: str, base: str | None) -> str:
    """Where `head` left the branch `base`, or else the nearest of the usual main lines."""
    tips = [base] if base else _main_lines(clone.checkout) if clone.checkout else ["HEAD"]
    if not tips:
        return head
    bases = {clone.merge_base(clone.commit(tip), head) for tip in tips}
    if not (found := [commit for commit in bases if commit]):
        raise UsageError(f"{head[:12]} shares no history with {tips[0]}. Pass --before. {_SHALLOW}")
    return max(found, key=clone.depth)


def _main_lines(checkout: Path) -> list[str]:
    """The branch that is checked out is none of them, and nor is the copy of it that was pushed."""
    own = ask(checkout, "symbolic-ref", "--quiet", "--short", "HEAD")
    remotes = (ask(checkout, "remote") or "").split()
    names = [f"refs/remotes/{remote}/{name}" for remote in remotes for name in _MAIN_LINES]
    names += [f"refs/heads/{name}" for name in _MAIN_LINES if name != own]
    tracked = ask(checkout, "rev-parse", "--symbolic-full-name", "@{upstream}")
    names += [tracked] if tracked and not tracked.endswith(f"/{own}") else []
    return [name for name in names if ask(checkout, "rev-parse", "--verify", "--quiet", name)]


def parent(clone: Clone, commit: str) -> str:
    if parents := clone.show(commit, "%P").split():
        return parents[0]
    raise UsageError(f"No commit comes before {commit[:12]}. Pass --before. {_SHALLOW}")


def pull_request(number: int, origin: Origin, base: str | None, clones: Clones) -> tuple[Origin, Origin]:
    """Give the commits before and after it. `origin` has the pull request, or is a checkout of what does."""
    own = clones.open(origin)
    sources = [*(replace(origin, url=url) for url in _remotes(own.checkout)), origin]
    failure = None
    for source in sources:
        try:
            clone = clones.open(source)
            head = clone.commit(f"refs/pull/{number}/head")
        except UsageError:
            continue
        except SetupError as error:
            failure = failure or error
            continue
        return replace(source, revision=_fork_point(number, clone, head, base)), replace(
            source, revision=head
        )
    if merged := _merged_as(number, own, own.commit(base or "HEAD")):  # A mirror has no such refs.
        return replace(origin, revision=parent(own, merged)), replace(origin, revision=merged)
    if failure:
        raise failure
    raise UsageError(
        f"--pr: {sources[0].public_url} has no pull request {number}. Check the number, or pass --repo URL."
    )


def _remotes(checkout: Path | None) -> list[str]:
    """Only one: a fork numbers its own pull requests."""
    names = (ask(checkout, "remote") or "").split() if checkout else []
    for name in sorted(names, key=lambda name: (name != "upstream", name != "origin")):
        if checkout and (url := ask(checkout, "remote", "get-url", name)):
            with suppress(ValueError):
                return [repository_url(url if ":" in url else str(checkout / url))]
    return []


def _fork_point(number: int, clone: Clone, head: str, base: str | None) -> str:
    # While it is open, GitHub keeps a trial merge into the branch that it is for.
    tips = [base] if base else [f"refs/pull/{number}/merge^1", "HEAD"]
    tip = clone.commit(next(filter(clone.has, tips), tips[-1]))
    if not clone.is_ancestor(head, tip):
        return merge_base(clone, head, tip)
    after = set(clone.lines("rev-list", "--ancestry-path", f"{head}..{tip}"))
    line = [
        commit for commit in clone.lines("rev-list", "--first-parent", f"{head}..{tip}") if commit in after
    ]
    before = parent(clone, line[-1]) if line else head
    # Of one that was merged by a fast-forward, only the last commit is known.
    return parent(clone, head) if before == head else merge_base(clone, head, before)


def _merged_as(number: int, clone: Clone, tip: str) -> str | None:
    subject = re.compile(rf"\w+ (?:Merge pull request #{number} .*|.*\(#{number}\)\s*)")
    lines = clone.lines("log", "--first-parent", "--format=%H %s", f"--grep=#{number}", tip)
    return next((line.split()[0] for line in lines if subject.fullmatch(line)), None)
