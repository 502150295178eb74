"""Find where a change begins and ends in a repository's history. The repository is only read."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.environment.commits.clones import Clone, Clones, ask
from harness.errors import SetupError, UsageError
from harness.scenario.versions import Origin, repository_url

# The branches that changes are made for. With a farther one, a fix that it lacks would pass for the change's.
_LINE = re.compile(r"HEAD|main|master|trunk|develop|(?:releases?|stable)\b.*|v?\d+\.\d.*|v\d.*|.*-dev")
SHALLOW = "If the checkout is shallow, run `git fetch --unshallow`, or set `fetch-depth: 0` on GitHub."


def merge_base(clone: Clone, head: str, base: str | None) -> str:
    """Where `head` left the branch `base`, or else the nearest main line or release branch."""
    own = clone.checkout and ask(clone.checkout, "symbolic-ref", "--quiet", "HEAD")
    tips = [_branch(clone, base)] if base else _lines(clone, but=own)
    return _nearest(clone, head, [clone.merge_base(tip, head) for tip in tips]) if tips else head


def _nearest(clone: Clone, head: str, commits: list[str | None]) -> str:
    if not (found := sorted({commit for commit in commits if commit})):
        raise UsageError(f"{head[:12]} shares no history with the branch it is for. Pass --before. {SHALLOW}")
    return max(found, key=clone.depth)


def _branch(clone: Clone, name: str) -> str:
    """A checkout and its remote spell a branch differently."""
    spellings = name, f"upstream/{name}", f"origin/{name}", re.sub("^(origin|upstream)/", "", name)
    return clone.commit(next(filter(clone.has, spellings), name))


def _lines(clone: Clone, but: object = None) -> list[str]:
    """Their tips. Beside an `upstream`, the other remotes are forks, which may have the change itself."""
    head = [] if clone.checkout else [clone.commit("HEAD")]  # This fetches the branches too.
    listed = ask(clone.checkout or clone.folder, "for-each-ref", "--format=%(refname)") or ""
    remote = "upstream" if "refs/remotes/upstream/" in listed else "[^/]+"
    names = re.findall(rf"^refs/(?:heads|remotes/{remote})/(?:{_LINE.pattern})$", listed, re.MULTILINE)
    return list(dict.fromkeys([*head, *(clone.commit(name) for name in names if name != but)]))


def parent(clone: Clone, commit: str) -> str:
    if parents := clone.show(commit, "%P").split():
        return parents[0]
    raise UsageError(f"No commit comes before {commit[:12]}. Pass --before. {SHALLOW}")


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
    if merged := _merged_as(number, own, _branch(own, base or "HEAD")):  # A mirror has no such refs.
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
    trial = f"refs/pull/{number}/merge^1"
    tips = [_branch(clone, base)] if base else [clone.commit(trial)] if clone.has(trial) else _lines(clone)
    return _nearest(clone, head, [_left_at(clone, head, tip) for tip in tips or [clone.commit("HEAD")]])


def _left_at(clone: Clone, head: str, tip: str) -> str | None:
    """The merge base as it was before any merge."""
    if not clone.is_ancestor(head, tip):
        return clone.merge_base(head, tip)
    line = clone.line_after(head, tip)
    before = parent(clone, line[0]) if line else head
    # Of one that was merged by a fast-forward, only the last commit is known.
    return parent(clone, head) if before == head else clone.merge_base(head, before)


def _merged_as(number: int, clone: Clone, tip: str) -> str | None:
    subject = re.compile(rf"\w+ (?:Merge pull request #{number} .*|.*\(#{number}\)\s*)")
    lines = clone.lines("log", "--first-parent", "--format=%H %s", f"--grep=#{number}", tip)
    return next((line.split()[0] for line in lines if subject.fullmatch(line)), None)
