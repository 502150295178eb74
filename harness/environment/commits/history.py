"""Where commits stand in a repository's history."""

from collections.abc import Collection
from pathlib import Path

from harness.environment.commits.clones import git
from harness.errors import SetupError


def describe_commits(repository: Path, commits: Collection[str]) -> dict[str, tuple[str, int]]:
    """Give the subject and the generation of those that the repository has. Nothing is fetched.

    A commit's generation is higher than that of any ancestor, whatever their dates say.
    """
    asked = "".join(f"{commit}\n" for commit in commits).encode()

    def lines(*arguments: str) -> list[str]:
        variables = {"GIT_NO_LAZY_FETCH": "1"}
        text = git(repository, *arguments, "--ignore-missing", "--stdin", data=asked, variables=variables)
        return text.encode(errors="replace").decode().split("\n")[:-1]

    generations: dict[str, int] = {}
    try:
        for commit, *parents in map(str.split, lines("rev-list", "--topo-order", "--reverse", "--parents")):
            generations[commit] = 1 + max((generations.get(parent, 0) for parent in parents), default=0)
        subjects = lines("rev-list", "--no-walk", "--encoding=UTF-8", "--format=%H %s")
    except SetupError:
        return {}
    described = (line.partition(" ") for line in subjects)
    return {commit: (subject, generations[commit]) for commit, _, subject in described if commit in commits}
