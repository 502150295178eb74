"""Turn a folder as it stands into a commit of our own clone. The same content gives the same commit."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from harness.environment.commits.clones import Clone
from harness.environment.commits.git import git
from harness.files import owned_folder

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
        tree = git(folder, "write-tree", variables=ours).strip()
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
