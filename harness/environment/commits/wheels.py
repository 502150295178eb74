"""Get the wheel of a commit."""

import base64
import csv
import email
import hashlib
import io
import os
import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from email.message import Message
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from harness.environment.cache.store import Cache
from harness.environment.commits.project import BUILD_FILES, CommitBuild, Project
from harness.environment.index.settings import IndexSettings
from harness.environment.index.uv import Uv
from harness.environment.recipes import Recipes
from harness.environment.resolver import python_request, today
from harness.environment.startup import STARTUP_FILE, STARTUP_LINES, build_variables
from harness.errors import SetupError
from harness.files import digest_value, remove_tree
from harness.progress import Progress

# Find the files that a build may read or run, by the names in its scripts and in theirs.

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


# Make one commit's wheel from another's, where only files differ that the build merely copies. Compiling an
# engine takes up to an hour, and most commits change Python alone. A stale file would put a bug down to the
# wrong commit, so whatever is in doubt is built.

_COPIED = (".py", ".pyi", ".json")
_COMPILED = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dylib)$")
NO_INPUT = re.compile(
    r"(?:\.\./)*(?:docs?|tests?|examples|benchmarks?|\.github|\.buildkite)/|.*\.(?:md|rst)$"
)


def compiled_key(build: CommitBuild) -> str:
    """The same for commits that differ only in files which are copied, or play no part."""
    files, copied = build.project.files, _copied_files(build)
    inputs = {path: what for path, what in files.items() if path not in copied and not NO_INPUT.match(path)}
    # Whether a new folder is shipped is the build's to say, and it often goes by `__init__.py`.
    packages = sorted(path for path in copied if path.endswith("/__init__.py"))
    folders = () if build.rule.copies_python else sorted({posixpath.dirname(path) for path in copied})
    return digest_value([build.manner, str(build.project.version), inputs, folders, packages])


def overlay(wheel: Path, built_from: Project, build: CommitBuild, folder: Path) -> bool:
    """Write the wheel of `build` into `folder`, and say whether that could be done."""
    with zipfile.ZipFile(wheel) as source:
        changes = _changes(source, built_from, build)
        if changes is None:
            return False
        _rewrite(source, changes, folder / wheel.name)
    return True


def _copied_files(build: CommitBuild) -> set[str]:
    files = build.project.files
    packages = tuple(
        path.removesuffix("__init__.py") for path in files if re.fullmatch(r"(?:src/)?\w+/__init__\.py", path)
    )
    copied = {
        path
        for path, what in files.items()
        if path.startswith(packages)
        and path.endswith(_COPIED)
        and what.startswith("100")
        and not NO_INPUT.match(path)
    }
    if build.rule.copies_python:
        return copied.difference(build.rule.reads)
    return copied - read_by_the_build(build.project, (path for path in files if not NO_INPUT.match(path)))


def _changes(wheel: zipfile.ZipFile, old: Project, build: CommitBuild) -> dict[str, bytes | None] | None:
    """Each member to write or, with None, to leave out."""
    new, members, is_known = build.project, set(wheel.namelist()), build.rule.copies_python
    compiled = {_stem(member) for member in members if _COMPILED.search(member)}
    if not compiled and not is_known:
        return None  # Such a build is quick, and certain.
    shipped = {(posixpath.dirname(member), Path(member).suffix) for member in members}
    changes: dict[str, bytes | None] = {}
    for path in (path for path in {*old.files, *new.files} if old.files.get(path) != new.files.get(path)):
        member = path.removeprefix("src/")
        has_kin = (posixpath.dirname(member), Path(member).suffix) in shipped
        if NO_INPUT.match(path) and member not in members and not (has_kin and path not in old.files):
            continue
        before, after = (
            None if text is None else os.fsencode(text) for text in (old.read(path), new.read(path))
        )
        if before is None:
            is_copied = member not in members and has_kin
        else:
            is_copied = member in members and wheel.read(member) == before
        if not is_copied or _stem(member) in compiled:
            return None
        changes[member] = after
    return changes


def _stem(member: str) -> str:
    folder, name = posixpath.split(member)
    return posixpath.join(folder, name.partition(".")[0])


def _rewrite(source: zipfile.ZipFile, changes: Mapping[str, bytes | None], path: Path) -> None:
    record = next(name for name in source.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
    with zipfile.ZipFile(path, "w") as target:  # Not compressed: that would take longer than all the rest.
        for member in source.infolist():
            if member.filename not in changes and member.filename != record:
                copy = zipfile.ZipInfo(member.filename, member.date_time)
                copy.external_attr, copy.file_size = member.external_attr, member.file_size
                with source.open(member) as reader, target.open(copy, "w") as writer:
                    shutil.copyfileobj(reader, writer)
        for name, data in changes.items():
            if data is not None:
                target.writestr(name, data)
        target.writestr(record, updated_record(source.read(record).decode(), changes))


def updated_record(text: str, changes: Mapping[str, bytes | None]) -> str:
    """A package's RECORD, once these files are written or, with None, removed."""
    rows = [row for row in csv.reader(text.splitlines()) if row and row[0] not in changes]
    for name, data in changes.items():
        if data is not None:
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.append([name, f"sha256={digest}", str(len(data))])
    csv.writer(updated := io.StringIO(), lineterminator="\n").writerows(rows)
    return updated.getvalue()


# Fetch the wheel that an engine's makers have built for a commit.


def fetch_prebuilt(
    build: CommitBuild, commit: str, folder: Path, settings: IndexSettings, progress: Progress
) -> bool:
    """Put the wheel into `folder`, and say whether there was one. Some commits have none."""
    if not (addresses := _addresses(build, commit)):
        return False
    problems = []
    with progress.task(f"Looking for a prebuilt wheel of {build.name} at {commit[:12]}"):
        for address in addresses:
            try:
                if _fetch_from(address, build, folder, settings):
                    return True
            except (SetupError, FileNotFoundError) as error:
                problems.append(str(error))
    progress.note(" ".join(["There is none to be had.", *problems[:1]]))
    return False


def _addresses(build: CommitBuild, commit: str) -> list[str]:
    return [
        address.replace("{commit}", commit)
        .replace("{architecture}", build.architecture)
        .replace("{version}", str(build.project.version))
        for address in filter(None, [build.rule.wheels, *build.rule.older_wheels])
    ]


def _fetch_from(address: str, build: CommitBuild, folder: Path, settings: IndexSettings) -> bool:
    from harness.environment.index.pages import Pages

    pages = Pages(replace(settings, default=address, extra=(), find_links=(), no_index=False))
    offered = (
        [(address, None)]
        if address.endswith(".whl")
        else [(file.url, file.digests.get("sha256")) for file in pages.files(build.name)]
    )
    for url, sha256 in offered:
        name = posixpath.basename(unquote(urlsplit(url).path))
        if _fits(name, build.python):
            _save(pages.download(url), sha256, folder / name)
            return True
    return False


def _fits(file_name: str, python: str) -> bool:
    version = tuple(map(int, python.split(".")[:2]))
    interpreter = f"cp{version[0]}{version[1]}"
    supported = {*tags.cpython_tags(version, [interpreter]), *tags.compatible_tags(version, interpreter)}
    try:
        return not supported.isdisjoint(parse_wheel_filename(file_name)[3])
    except InvalidWheelFilename:
        return False


def _save(chunks: Iterator[bytes], sha256: str | None, path: Path) -> None:
    digest = hashlib.sha256()
    try:
        with path.open("wb") as stream:
            for chunk in chunks:
                stream.write(chunk)
                digest.update(chunk)
        if sha256 not in (None, digest.hexdigest()) or not zipfile.is_zipfile(path):
            raise SetupError(f"The download of {path.name} is damaged.")
        path.rename(path.with_name(_true_name(path)))
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _true_name(wheel: Path) -> str:
    """The version in its name may be a placeholder. uv refuses a wheel whose metadata has another."""
    name, _, rest = wheel.name.split("-", 2)
    try:
        return f"{name}-{Version(read_metadata(wheel).get('Version', ''))}-{rest}"
    except (InvalidVersion, zipfile.BadZipFile):
        raise SetupError(f"The download of {wheel.name} is damaged.") from None


def read_metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return email.message_from_string(archive.read(name).decode(errors="replace"))
    raise SetupError(f"{wheel.name} has no metadata. Choose another commit.")


# Get the wheel of a commit: prebuilt, from another commit's compiled parts, or by building it.

_WORTH_MAKING_ROOM = 50_000_000
_PIN = re.compile(r"^([\w.-]+)==(\S+)")
_NO_EXTENSIONS = (
    "import setuptools; setuptools.setup = lambda *, _setup=setuptools.setup, cmdclass={}, **given: _setup("
    "**{**given, 'ext_modules': []}, "
    "cmdclass={key: cmdclass[key] for key in cmdclass if key != 'build_ext'})\n"
)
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
        has_wheels = build.rule.wheels or build.rule.older_wheels
        fits = has_wheels and published and compiled_key(published) == compiled_key(build)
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
                (site_packages,) = work.glob("tools/lib/*/site-packages")
                if not build.rule.extensions:
                    (site_packages / "repro_no_extensions.pth").write_text(_NO_EXTENSIONS)
                if lighter:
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
