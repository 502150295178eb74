"""Find the files that a build may read or run, by the names in its scripts and in theirs."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from harness.environment.commits.project import BUILD_FILES, Project

_BUILD_SCRIPT = re.compile(r"[^/]*\.py$|.*(?:CMakeLists\.txt|\.cmake|Makefile|meson\.build|MANIFEST\.in)$")
_FROM_IMPORT = re.compile(r"from\s+(\.*)([\w.]*)\s+import\s+(\([^)]*|.*)")


def read_by_the_build(project: Project, candidates: Iterable[str]) -> set[str]:
    """A package's `__init__.py` is not followed: builds read its version, and it leads to every module."""
    unread, found = set(candidates), set[str]()
    scripts = [path for path in project.files if path in BUILD_FILES or _BUILD_SCRIPT.match(path)]
    while scripts:
        names = {name for path in scripts for name in _names_in(path, project.read(path) or "")}
        named = {path for path in unread if posixpath.basename(path) in names or _module(path) in names}
        unread, found = unread - named, found | named
        scripts = [
            path for path in named if path.endswith((".py", ".sh")) and not path.endswith("/__init__.py")
        ]
    return found


def _names_in(path: str, text: str) -> Iterator[str]:
    yield from re.findall(r"[\w-]+\.\w+", text)
    yield from re.findall(r"(?:import|-m)\s+([\w.]+)", text)
    for dots, name, members in _FROM_IMPORT.findall(text):
        parents = _module(path).split(".")[: -len(dots)] if dots else []
        yield (module := ".".join(filter(None, [*parents, name])))
        yield from (f"{module}.{member}" for member in re.findall(r"\w+", members))


def _module(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")
