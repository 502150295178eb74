"""What the files of a commit say about its package, with nothing built."""

import posixpath
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from harness.environment.commits.clones import Clone
from harness.errors import SetupError

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAME_IN_SETUP = {
    "setup.cfg": re.compile(r"^\[metadata\][^[]*?^name\s*=\s*([\w.-]+)", re.MULTILINE),
    "setup.py": re.compile(r"""\bsetup\(\s*(?:#.*\s*)*name\s*=\s*["']([\w.-]+)["']"""),
}
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")


@dataclass(frozen=True)
class Project:
    clone: Clone
    commit: str
    subdirectory: str = ""

    @cached_property
    def files(self) -> dict[str, str]:
        """Those of the whole repository, by their path from the project's folder."""
        files = self.clone.files(self.commit)
        if not self.subdirectory:
            return files
        return {posixpath.relpath(f"/{path}", f"/{self.subdirectory}"): what for path, what in files.items()}

    def read(self, path: str) -> str | None:
        return self.clone.read(self.commit, posixpath.normpath(posixpath.join(self.subdirectory, path)))

    @property
    def exists(self) -> bool:
        return any(name in self.files for name in BUILD_FILES)

    @property
    def name(self) -> str | None:
        written = (pattern.search(self.read(file) or "") for file, pattern in _NAME_IN_SETUP.items())
        name = self._table.get("name") or next((match[1] for match in written if match), None)
        return canonicalize_name(name) if isinstance(name, str) else None

    @property
    def version(self) -> Version | None:
        """The one that it states, or else that of the last release before it."""
        with suppress(InvalidVersion):
            return Version(str(self._table.get("version")))
        return self.clone.last_release(self.commit)

    @property
    def build_requirements(self) -> list[str]:
        listed = self._table_of("build-system").get("requires")
        return [str(text) for text in listed] if isinstance(listed, list) else []

    def requirements(self, candidates: list[str]) -> list[str]:
        for path in candidates:
            if path in self.files:
                return self._requirements_in(path, ())
        raise SetupError(
            f"The commit {self.commit[:12]} has no {' or '.join(candidates)}. Correct its rule in images/."
        )

    def _requirements_in(self, path: str, within: tuple[str, ...]) -> list[str]:
        text = None if path in within else self.read(path)
        if text is None:
            raise SetupError(f"{within[-1]} includes {path}, which is missing or includes it in turn.")
        found = []
        for raw_line in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"(?:^|\s)#.*", "", raw_line).strip()
            if match := _INCLUDE.fullmatch(line):
                included = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[1]))
                found += self._requirements_in(included, (*within, path))
            elif line and not line.startswith("-"):  # Another index is the user's to choose.
                found.append(line)
        return found

    @cached_property
    def _table(self) -> dict[str, Any]:
        return self._table_of("project")

    def _table_of(self, name: str) -> dict[str, Any]:
        try:
            return dict(tomllib.loads(self.read("pyproject.toml") or "").get(name, {}))
        except (ValueError, TypeError):  # The build will say what is wrong with it.
            return {}
