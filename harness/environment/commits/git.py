"""Run git, whatever repository the user's variables or working folder point at."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.errors import SetupError
from harness.redaction import Redactor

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
