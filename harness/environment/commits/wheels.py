"""Get the wheel of a commit: prebuilt, from another commit's compiled parts, or by building it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.cache import Cache
from harness.environment.commits.build import CommitBuild
from harness.environment.commits.overlay import compiled_key, overlay
from harness.environment.commits.prebuilt import fetch_prebuilt
from harness.environment.recipes import Recipes
from harness.environment.resolver import python_request, today
from harness.environment.startup import STARTUP_FILE, STARTUP_LINES, build_variables
from harness.errors import SetupError
from harness.files import remove_tree
from harness.index import Uv
from harness.progress import Progress

_WORTH_MAKING_ROOM = 50_000_000
_PIN = re.compile(r"^([\w.-]+)==(\S+)")
_COPIES = 6  # Unpacked, a wheel is about three times its size: once as an overlay, and once installed.


@dataclass(frozen=True)
class CommitWheels:
    cache: Cache
    uv: Uv
    progress: Progress
    recipes: Recipes = field(default_factory=Recipes)

    @contextmanager
    def open(self, build: CommitBuild) -> Iterator[Path]:
        key = f"{build.name}-{build.project.commit[:20]}-{build.manner}{_suffix(build)}"
        with self.cache.entry(
            "wheels", key, lambda folder: self._make(build, folder), label=str(build)
        ) as folder:
            yield _wheel_in(folder)

    def _make(self, build: CommitBuild, folder: Path) -> None:
        project = build.project
        if not project.exists:
            raise SetupError(f"{build} has no pyproject.toml or setup.py. Add #subdirectory=DIR to its URL.")
        key = (
            f"{build.name}-compiled-{compiled_key(build)}-{project.clone.folder.parent.name}{_suffix(build)}"
        )
        with self.cache.entry(
            "wheels",
            key,
            lambda first: self._make_first(build, first),
            label=f"the compiled parts of {build}",
            is_intact=lambda first: project.clone.holds((first / "commit").read_text()),
        ) as first:
            wheel, built_from = _wheel_in(first), replace(project, commit=(first / "commit").read_text())
            if (size := wheel.stat().st_size) > _WORTH_MAKING_ROOM:
                self.cache.make_room(size * _COPIES, size * _COPIES)
            if built_from.commit == project.commit:
                os.link(wheel, folder / wheel.name)
            elif overlay(wheel, built_from, build, folder):
                self.progress.note(
                    f"Only Python has changed since {built_from.commit[:12]}: its build is reused"
                )
            elif build.published != project.commit or not self._fetch(build, project.commit, folder):
                self._compile(build, folder)
        if (found := canonicalize_name(_wheel_in(folder).name.partition("-")[0])) != build.name:
            raise SetupError(f"The commit builds {found}, not {build.name}. Write it as {found} @ ...")

    def _make_first(self, build: CommitBuild, folder: Path) -> None:
        """The wheel that others with the same compiled parts are made from."""
        commit = build.published
        published = commit and replace(build, project=replace(build.project, commit=commit))
        fits = build.rule.wheels and published and compiled_key(published) == compiled_key(build)
        if not (commit and fits and self._fetch(build, commit, folder)):
            commit = build.project.commit
            self._compile(build, folder)
        (folder / "commit").write_text(commit)

    def _fetch(self, build: CommitBuild, commit: str, folder: Path) -> bool:
        return fetch_prebuilt(build, commit, folder, self.uv.settings, self.progress)

    def _compile(self, build: CommitBuild, folder: Path) -> None:
        work = folder / "work"
        work.mkdir()
        options = [*self.uv.index_arguments]
        options += [f"--exclude-newer={build.as_of}T23:59:59.999999Z"] * (build.as_of < today())
        python, doing = python_request(build.python), f"build {build}"
        with self.progress.task(f"Building {build}"):
            build.project.clone.check_out(build.project.commit, work / "tree")
            lighter = self._lighter_tools(build, options, work) if build.emulated else None
            tools, variables = lighter or build.rule.tools, build.rule.env
            if tools is not None:
                self.uv.run(["venv", "--no-project", "--python", python, "tools"], doing=doing, cwd=work)
                python = str(work / "tools" / "bin" / "python")
                if tools:
                    install = ["pip", "install", "--python", python, *options, *tools]
                    self.uv.run(install + ["--no-deps"] * bool(lighter), doing=doing, cwd=work)
                if lighter:
                    (site_packages,) = work.glob("tools/lib/*/site-packages")
                    (site_packages / STARTUP_FILE).write_text(STARTUP_LINES)
                    variables = {**build_variables(work), **variables}
                options.append("--no-build-isolation")
            tree = work / "tree" / build.project.subdirectory
            arguments: list[str | Path] = [
                "build",
                "--wheel",
                "--python",
                python,
                *options,
                "--out-dir=out",
                tree,
            ]
            self.uv.run(arguments, doing=doing, cwd=work, variables=variables)
        shutil.move(_wheel_in(work / "out"), folder)
        remove_tree(work)

    def _lighter_tools(self, build: CommitBuild, options: list[str], work: Path) -> list[str] | None:
        """Every package that the build gets, or None if no recipe withholds any of those it asks for."""
        wanted = build.project.build_requirements if build.rule.tools is None else build.rule.tools
        if not wanted:
            return None
        (work / "tools.in").write_text("\n".join(wanted), encoding="utf-8")
        arguments = ["pip", "compile", "tools.in", "--output-file=tools.txt", "--no-annotate", "--no-header"]
        arguments += ["--python", python_request(build.python), *options]
        self.uv.run(arguments, doing=f"build {build}", cwd=work)
        lines = (work / "tools.txt").read_text(encoding="utf-8").splitlines()
        pins = {match[1]: Version(match[2]) for match in map(_PIN.match, lines) if match}
        withheld = self.recipes.withheld(pins).packages
        kept = [line for line in lines if line.strip() and line.partition("==")[0] not in withheld]
        return kept if withheld else None


def _suffix(build: CommitBuild) -> str:
    """A build that saw no device and no toolkit may have left out what a real device needs."""
    return "-emulated" * build.emulated


def _wheel_in(folder: Path) -> Path:
    return next(folder.glob("*.whl"))
