"""Our own bare git clones, in the cache."""

import datetime
import functools
import os
import re
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from harness.environment.cache.entries import Entry
from harness.environment.cache.store import Cache
from harness.errors import SetupError, UsageError
from harness.files import digest_value, hold, owned_folder
from harness.progress import Progress
from harness.redaction import Redactor
from harness.scenario.versions import Origin

# Run git, whatever repository the user's variables or working folder point at.

# `git bisect run` and hooks set these, and they would lead our commands into the user's repository.
_OF_A_REPOSITORY = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
)
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.autocrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
)


class GitError(SetupError):
    """Git ran, and failed."""


def git(
    folder: Path, *arguments: str | Path, data: bytes = b"", variables: Mapping[str, str] | None = None
) -> str:
    """Give what git prints, or raise GitError."""
    inherited = {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}
    ours = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    try:
        finished = subprocess.run(
            ["git", "-C", folder, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments],
            input=data,
            capture_output=True,
            env={**inherited, **ours, **(variables or {})},
            check=False,
        )
    except FileNotFoundError:
        raise SetupError("Commits and checkouts need git, which is not on PATH. Install it.") from None
    if finished.returncode:
        redactor = Redactor.for_user(map(str, arguments))
        raise GitError(redactor.text(finished.stderr.decode(errors="replace").strip()))
    return os.fsdecode(finished.stdout)


def ask(folder: Path, *arguments: str | Path) -> str | None:
    """Give git's one line of answer, or None for no."""
    try:
        return git(folder, *arguments).removesuffix("\n")
    except GitError:
        return None


# Our own bare clones, in the cache. A user's repository is only ever read.

_HASH = re.compile(r"[0-9a-f]{40}")
_TAGS = "+refs/tags/*:refs/tags/*"


class Clone:
    def __init__(self, folder: Path, origin: Origin, checkout: Path | None, progress: Progress) -> None:
        self.folder = folder
        self.origin = origin
        self.checkout = checkout
        """The user's own repository, if it is a local one."""
        self._progress = progress
        self._is_fresh = False
        self._trees: dict[str, dict[str, str]] = {}

    def commit(self, revision: str) -> str:
        """Give the revision's hash, once the clone has it. Raises UsageError if there is no such commit."""
        found = self._local(self.checkout, revision) if self.checkout else self._remote(revision)
        if found is None:
            raise UsageError(
                f"{self.origin.public_url} has no revision {revision!r}. Name a commit, branch or tag."
            )
        return found

    def has(self, commit: str) -> bool:
        with suppress(UsageError):
            return bool(self.commit(commit))
        return False

    def holds(self, commit: str) -> bool:
        """Whether the clone has it already."""
        return _look_up(self.folder, commit) is not None

    def lines(self, *arguments: str) -> list[str]:
        return git(self.folder, *arguments).splitlines()

    def show(self, commit: str, format: str) -> str:
        text = git(self.folder, "log", "-1", "--encoding=UTF-8", f"--format={format}", commit, "--")
        return text.encode(errors="replace").decode().removesuffix("\n")

    def day(self, commit: str) -> datetime.date:
        return datetime.datetime.fromtimestamp(int(self.show(commit, "%ct")), datetime.UTC).date()

    def depth(self, commit: str) -> int:
        return int(git(self.folder, "rev-list", "--count", commit))

    def is_ancestor(self, older: str, newer: str) -> bool:
        return ask(self.folder, "merge-base", "--is-ancestor", older, newer) is not None

    def line_after(self, older: str, newer: str) -> list[str]:
        """The commits on the first-parent line of `newer` that descend from `older`, oldest first."""
        descendants = set(self.lines("rev-list", "--ancestry-path", f"{older}..{newer}"))
        line = self.lines("rev-list", "--first-parent", "--reverse", f"{older}..{newer}")
        return [commit for commit in line if commit in descendants]

    def merge_base(self, one: str, other: str) -> str | None:
        return ask(self.folder, "merge-base", one, other)

    def last_release(self, commit: str) -> Version | None:
        """The highest version among the tags that lead to the commit."""
        versions = []
        for tag in self.lines(
            "for-each-ref", f"--merged={commit}", "--format=%(refname:strip=2)", "refs/tags"
        ):
            with suppress(InvalidVersion):
                versions += [Version(tag)] * ("." in tag)
        return max(versions, default=None)

    def files(self, commit: str) -> dict[str, str]:
        """Each path, with its mode and its content's hash."""
        if commit not in self._trees:
            entries = git(self.folder, "ls-tree", "-r", "-z", commit).split("\0")[:-1]
            self._trees[commit] = {path: what for what, _, path in (item.partition("\t") for item in entries)}
        return self._trees[commit]

    def read(self, commit: str, path: str) -> str | None:
        return (
            git(self.folder, "cat-file", "blob", f"{commit}:{path}") if path in self.files(commit) else None
        )

    def check_out(self, commit: str, tree: Path) -> None:
        """With the history and its tags, from which many builds take their version."""
        git(tree.parent, "clone", "--quiet", "--shared", "--no-checkout", self.folder, tree)
        git(tree, "fetch", "--quiet", "--update-shallow", "origin", commit)
        git(tree, "checkout", "--quiet", "--detach", commit)

    @property
    def _is_shallow(self) -> bool:
        return (self.folder / "shallow").exists()

    def _local(self, checkout: Path, revision: str) -> str | None:
        commit = _look_up(checkout, revision)
        if commit and (self._is_shallow or not (self._is_fresh and _look_up(self.folder, commit))):
            self._fetch(checkout.as_uri(), _TAGS, f"+{commit}:refs/kept/{commit}")
        return commit

    def _remote(self, revision: str) -> str | None:
        if _HASH.fullmatch(revision) and _look_up(self.folder, revision):
            return revision  # It cannot have moved, so a warm run needs no network.
        if not self._is_fresh:
            self._fetch(self.origin.url, _TAGS, "+refs/heads/*:refs/heads/*")
        name = re.split(r"[~^]", revision)[0]
        if commit := name != "HEAD" and _look_up(self.folder, revision):
            return commit
        if not re.fullmatch(r"\w[\w./-]*", name):
            return None
        asked = f"refs/asked/{digest_value(name)}"
        try:  # HEAD, a pull request's ref, or a commit on no branch.
            self._fetch(self.origin.url, f"+{name}:{asked}", prune=False)
        except SetupError:
            return None
        return _look_up(self.folder, asked + revision.removeprefix(name))

    def _fetch(self, url: str, *refs: str, prune: bool = True) -> None:
        # The URL goes into no file of the clone: it may hold credentials.
        options = ["--quiet", "--update-shallow", "--no-write-fetch-head", *["--prune"] * prune]
        options += ["--unshallow"] * self._is_shallow  # The repository may have been deepened since.
        with hold(self.folder.with_name("fetch")), self._progress.task(f"Fetching {self.origin.public_url}"):
            try:
                git(self.folder, "fetch", *options, "--", url, *refs)
            except GitError as error:
                raise SetupError(
                    f"Could not fetch {self.origin.public_url}. Check the address, the network and your "
                    f"credentials.\n{error}"
                ) from None
        self._is_fresh = True


class Clones:
    """A clone is kept from eviction for as long as this object lasts."""

    def __init__(self, cache: Cache, progress: Progress) -> None:
        self._cache = cache
        self._progress = progress
        self._open: dict[str, Clone] = {}
        self._held = ExitStack()
        self._find_checkout = functools.cache(find_checkout)
        self._lock = threading.Lock()

    def open(self, origin: Origin, *, may_be_plain: bool = False) -> Clone:
        """Raises UsageError for a path that leads to no repository, unless a plain folder will do."""
        checkout = origin.folder and self._find_checkout(origin.folder)
        if origin.folder and not checkout and not may_be_plain:
            raise UsageError(f"{origin.folder} is not a git repository. Name a checkout, or its URL.")
        url = checkout.as_uri() if checkout else origin.public_url
        with self._lock:
            if url not in self._open:
                key = _key(url)  # A clone changes with use, and git checks its own files.
                entry = self._cache.entry("sources", key, _initialise, label=url, find_damage=lambda _: [])
                folder = self._held.enter_context(entry) / "clone.git"
                self._open[url] = Clone(folder, origin, checkout, self._progress)
            return self._open[url]


def clone_in(cache: Path, url: str) -> Path:
    """Where the clone of a repository lies, if the cache has one."""
    return Entry(cache, "sources", _key(url)).folder / "clone.git"


def _key(url: str) -> str:
    return f"git-{digest_value(url)}"


def find_checkout(folder: Path) -> Path | None:
    """The top of the repository that a folder belongs to. One that it ignores does not belong to it."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a checkout, or write a URL as git+URL@REV.")
    try:
        if git(folder, "rev-parse", "--is-inside-work-tree").strip() != "true":
            return Path(git(folder, "rev-parse", "--absolute-git-dir").removesuffix("\n"))
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise SetupError(f"Git cannot read {folder}:\n{error}") from None
    top = Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    return top if top == folder or ask(folder, "check-ignore", "--quiet", ".") is None else None


def _initialise(folder: Path) -> None:
    git(folder, "init", "--quiet", "--bare", "--template=", "clone.git")


def _look_up(repository: Path, revision: str) -> str | None:
    if revision.startswith("^"):  # To git, everything but that commit.
        return None
    return ask(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


# Turn a folder as it stands into a commit of our own clone. The same content gives the same commit.

# Results that were stored within the checkout would make it another target after every run.
_RESULT = re.compile(r"((?:.*/)?)cells/(?:\d{8}T\d{6}Z_|\.draft-)")
_CLUTTER = re.compile(r"(?:^|/)__pycache__/|^(?:\.?venv|\.nox|build)/|\.egg-info/")


def commit_changes(clone: Clone, folder: Path, head: str | None, cache: Path) -> str:
    """Give `head` itself if nothing differs from it. Files that git ignores are left out."""
    with owned_folder(cache / "work", "changes-") as scratch:
        ours = {
            "GIT_DIR": str(clone.folder),
            "GIT_WORK_TREE": str(folder),
            "GIT_INDEX_FILE": str(scratch / "index"),
        }
        theirs = None if clone.checkout else ours
        tracked = _listed(git(folder, "ls-files", "-z", "--cached", variables=theirs))
        others = _listed(git(folder, "ls-files", "-z", "--others", "--exclude-standard", variables=theirs))
        paths = [*tracked, *_worth_keeping(others, folder, cache)]
        known = clone.files(head) if head else {}
        present = [path for path in paths if (folder / path).is_file() or (folder / path).is_symlink()]
        git(folder, "update-index", "--add", "-z", "--stdin", data=_joined(present), variables=ours)
        submodules = (f"{known[path]}\t{path}" for path in tracked if " commit " in known.get(path, ""))
        git(folder, "update-index", "-z", "--index-info", data=_joined(submodules), variables=ours)
        return commit_tree(clone, git(folder, "write-tree", variables=ours).strip(), head)


def commit_tree(clone: Clone, tree: str, head: str | None) -> str:
    if head and tree == clone.show(head, "%T"):
        return head
    who = {
        "NAME": "repro",
        "EMAIL": "repro@invalid",
        "DATE": f"@{clone.show(head, '%ct') if head else 0} +0000",
    }
    identity = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    arguments = ["--no-gpg-sign", "-m", "Uncommitted changes", *(["-p", head] if head else []), tree]
    return git(clone.folder, "commit-tree", *arguments, variables=identity).strip()


def _worth_keeping(untracked: list[str], folder: Path, cache: Path) -> list[str]:
    results = {match[1] for match in map(_RESULT.match, untracked) if match}
    ours = [f"{root}{name}/" for root in results for name in ("cells", "site", "searches")]
    ours += [f"{cache.relative_to(folder)}/"] if cache.is_relative_to(folder) else []
    return [path for path in untracked if not path.startswith(tuple(ours)) and not _CLUTTER.search(path)]


def _listed(output: str) -> list[str]:
    return list(dict.fromkeys(output.split("\0")[:-1]))


def _joined(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)
