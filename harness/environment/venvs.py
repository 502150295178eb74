"""Install a lock into a virtual environment in the cache."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.environment import installed_files, startup
from harness.environment.cache import entries
from harness.environment.cache.bytecode import BytecodeCheck, run_on_host
from harness.environment.cache.store import Cache
from harness.environment.commits.wheels import CommitWheels
from harness.environment.index.uv import Uv
from harness.environment.installed_files import (
    adopt_library_bytecode,
    adopt_own_bytecode,
    adopt_package_bytecode,
    link_venv,
    share_bytecode,
    unlink_members,
)
from harness.environment.lock import Lock, LockedPackage
from harness.environment.recipes import Recipes
from harness.environment.resolver import python_request
from harness.environment.sources import Sources
from harness.environment.startup import STARTUP_FILE, STARTUP_LINES, build_variables
from harness.environment.strangers import install_apart
from harness.errors import SetupError
from harness.files import digest_value
from harness.progress import Progress, format_bytes

_OWN_NAMES = "own.json"
_IN_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")


def contents_key(lock: Lock) -> list[str]:
    """All that decides the files of a lock's environment."""
    is_built = any(package.commit or package.build_env is not None for package in lock.packages)
    patch = [lock.patch.digest] if lock.patch else []
    return [lock.installed_digest, STARTUP_LINES, *[startup.FOLDER] * is_built, *patch]


@dataclass(frozen=True)
class Venv:
    folder: Path
    shared: Path | None = None
    """The folder of the environment whose files and bytecode it shares, if it has a commit or a patch."""

    @property
    def prefix(self) -> Path:
        return self.folder / "venv"

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def bytecode(self) -> Path:
        """The one part that cells may write. Compiling all of torch ahead would take minutes."""
        return (self.shared or self.folder) / "bytecode"

    @property
    def site_packages(self) -> Path:
        (folder,) = self.prefix.glob("lib/*/site-packages")
        return folder

    @property
    def python_version(self) -> str:
        lines = (line.partition(" = ") for line in (self.prefix / "pyvenv.cfg").read_text().splitlines())
        return next((value for key, _, value in lines if key == "version_info"), "")


@dataclass(frozen=True)
class Venvs:
    cache: Cache
    uv: Uv
    sources: Sources
    progress: Progress
    recipes: Recipes = field(default_factory=Recipes)

    @contextmanager
    def open(self, lock: Lock) -> Iterator[Venv]:
        if not lock.patch and not any(package.commit for package in lock.packages):
            with self._entry(lock, lambda folder: self._build(lock, Venv(folder)), lock.sizes) as folder:
                venv = Venv(folder)
                venv.bytecode.mkdir(exist_ok=True)  # No manifest lists it.
                run_python = partial(run_on_host, venv.python.resolve())
                self.cache.add_check(BytecodeCheck(venv.bytecode, run_python, self.cache.root / "work"))
                yield venv
            return
        with (
            self.open(replace(lock, patch=None) if lock.patch else lock.without_commit) as shared,
            self._entry(lock, lambda folder: self._derive(lock, shared, Venv(folder)), None) as folder,
        ):
            venv, own = Venv(folder, shared.folder), set(json.loads((folder / _OWN_NAMES).read_bytes()))
            share_bytecode(venv.bytecode, shared.site_packages, venv.site_packages, own)
            yield venv

    def _entry(
        self, lock: Lock, build: Callable[[Path], None], sizes: Mapping[str, int] | None
    ) -> AbstractContextManager[Path]:
        key = digest_value([*contents_key(lock), str(self.cache.root)])  # A moved venv does not work.
        return self.cache.entry(
            "environments",
            key,
            build,
            sizes,
            label=lock.target or "no packages",
            is_intact=lambda folder: Venv(folder).python.exists(),  # The Python that it links to may be gone.
            find_damage=lambda folder: self._find_damage(lock, Venv(folder)),
        )

    def _find_damage(self, lock: Lock, venv: Venv) -> list[str]:
        site_packages = next(venv.prefix.glob("lib/*/site-packages"), None)
        if (venv.folder / entries.FILE_NAME).exists():
            damaged = [str(venv.folder / name) for name in entries.damaged_files(venv.folder)]
        elif site_packages:
            damaged = installed_files.unlike_their_records(site_packages, skipped=lock.withheld.files)
        else:
            damaged = [str(venv.prefix / "lib")]
        if site_packages and (changed := list(filter(os.path.lexists, damaged))):
            self.cache.drop_packages(installed_files.owners(site_packages, changed))
        return damaged

    def _derive(self, lock: Lock, shared: Venv, venv: Venv) -> None:
        if lock.patch:
            own = _link_all_but(lock.patch.after, lock.patch.package, shared, venv)
            lock.patch.install(venv.site_packages)
        else:
            own = self._add_commit(lock, shared, venv)
        inner = venv.site_packages.relative_to(venv.folder)
        earlier = [
            folder / inner
            for folder in venv.folder.parent.iterdir()
            if Path(f"{shared.bytecode}{folder}").exists()
        ]
        with suppress(OSError):  # One may be evicted at any moment.
            other = (
                shared.site_packages
                if lock.patch
                else max(earlier, key=os.path.getmtime, default=venv.site_packages)
            )
            adopt_own_bytecode(shared.bytecode, venv.site_packages, other, own)
        (venv.folder / _OWN_NAMES).write_text(json.dumps(sorted(own)))

    def _add_commit(self, lock: Lock, shared: Venv, venv: Venv) -> set[str]:
        if lock.build is None:
            raise SetupError(f"A stored lock does not say where {lock.target} is. Name it with --at.")
        with (
            CommitWheels(self.cache, self.uv, self.progress, self.recipes).open(lock.build) as wheel,
            self.progress.task(f"Installing {lock.build}"),
        ):
            with zipfile.ZipFile(wheel) as archive:
                members = [_IN_DATA.sub("", name) for name in archive.namelist()]
            own = _link_all_but(members, lock.build.name, shared, venv)
            unlink_members(venv.site_packages, members)
            if lock.strangers:
                install_apart(self.uv, venv.python, [wheel], str(lock.build))
            else:  # Past uv's cache, which would keep a copy of every commit that no eviction knows of.
                self._install(venv, ["--no-cache", "--link-mode=copy", wheel], str(lock.build))
        startup.write(startup.in_commit(lock.build.project), lock.build.name, venv.site_packages)
        return own

    def _build(self, lock: Lock, venv: Venv) -> None:
        size = format_bytes(sum(lock.sizes.values()))
        what, strangers = lock.target or f"Python {lock.python}", lock.strangers
        with self.progress.task(f"Installing {what} ({len(lock.installed)} packages, {size} packed)"):
            arguments: list[str | Path] = [
                "venv",
                "--no-project",
                "--python",
                python_request(lock.python),
                venv.prefix,
            ]
            self.uv.run(arguments, doing=f"make an environment with Python {lock.python}", cwd=venv.folder)
            plain = [item for item in lock.installed if item.build_env is None and item not in strangers]
            # Another release of an engine's dependency is that publisher's, but is not built for a stranger.
            moved = [item for item in plain if lock.vouched and lock.vouched[item.name] != item.version]
            options = [f"--only-binary={package.name}" for package in moved]
            trimmed = [package for package in plain if package.name in lock.withheld.files]
            self._install_shared(
                venv, [package for package in plain if package not in trimmed], what, *options
            )
            # Past uv's cache, which would keep the files that are removed.
            self._install_locked(venv, trimmed, what, "--no-cache", "--link-mode=copy", *options)
            _remove_withheld(lock, venv)
        (venv.site_packages / STARTUP_FILE).write_text(STARTUP_LINES)
        for package in lock.installed:
            if package.build_env is not None:
                self._install_from_sdist(venv, lock, package)
        if strangers:
            with self.progress.task(f"Installing what the scenario adds ({len(strangers)} packages)"):
                install_apart(self.uv, venv.python, _requiring(strangers, venv), what)
                _remove_withheld(lock, venv)
        venv.bytecode.mkdir()
        library = venv.python.resolve().parents[1] / "lib" / venv.site_packages.parent.name
        adopt_library_bytecode(venv.bytecode, library)
        inner = venv.site_packages.relative_to(venv.folder)
        for other in map(Venv, set(venv.folder.parent.iterdir()) - {venv.folder}):
            adopt_package_bytecode(venv.bytecode, venv.site_packages, other.bytecode, other.folder / inner)

    def _install_shared(self, venv: Venv, packages: list[LockedPackage], what: str, *options: str) -> None:
        """Install through uv's cache, and again from the index what had been damaged there."""
        self._install_locked(venv, packages, what, *options)
        if damaged := installed_files.unlike_their_records(venv.site_packages):
            self.cache.drop_packages(names := installed_files.owners(venv.site_packages, damaged))
            self._install_locked(
                venv, [item for item in packages if item.name in names], what, "--reinstall", *options
            )

    def _install_locked(self, venv: Venv, packages: list[LockedPackage], what: str, *options: str) -> None:
        if packages:
            self._install(venv, [*_requiring(packages, venv), *options], what)

    def _install(self, venv: Venv, arguments: list[str | Path], what: str) -> None:
        command: list[str | Path] = [
            "pip",
            "install",
            "--python",
            venv.python,
            "--no-deps",
            *self.uv.index_arguments,
        ]
        self.uv.run([*command, *arguments], doing=f"install {what}", cwd=venv.folder)

    def _install_from_sdist(self, venv: Venv, lock: Lock, package: LockedPackage) -> None:
        def build_wheel(folder: Path) -> None:
            with (
                self.sources.open(package.name, package.version, package.hashes) as source,
                self.progress.task(f"Building {package.pin} from its sdist"),
            ):
                tree = shutil.copytree(source.tree, folder / "tree", symlinks=True)
                startup.write(startup.in_tree(tree), package.name, folder)
                # Without isolation, the build sees the locked torch and tools, not today's.
                arguments: list[str | Path] = [
                    "build",
                    "--wheel",
                    "--no-build-isolation",
                    "--python",
                    venv.python,
                    "--out-dir=.",
                    tree,
                ]
                variables = {
                    # torch would load torch-npu, which needs CANN. A host that uses Docker has none.
                    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
                    **(build_variables(folder) if emulated else {}),
                    **(package.build_env or {}),
                }
                self.uv.run(arguments, doing=f"build {package.pin}", cwd=folder, variables=variables)
                shutil.rmtree(tree)

        torch, emulated = str(lock.versions.get("torch")), bool(lock.withheld.packages)
        built_with = digest_value(
            [package.hashes, package.build_env, lock.python, lock.architecture, torch, emulated]
        )
        with self.cache.entry(
            "wheels", f"{package.name}-{package.version}-{built_with}", build_wheel
        ) as folder:
            self._install(venv, [*folder.glob("*.whl")], package.pin)
            if (kept := folder / startup.FOLDER).is_dir():
                shutil.copytree(kept, venv.site_packages / startup.FOLDER, dirs_exist_ok=True)


def _requiring(packages: list[LockedPackage], venv: Venv) -> list[str]:
    """Write them down, and give the arguments that make uv install them."""
    # With ==, uv would take an index's 2.13.0+cpu for 2.13.0, and then refuse its hash.
    exact = (package.requirement.replace("==", "===", 1) for package in packages)
    (venv.folder / "requirements.txt").write_text("\n".join(exact))
    return ["--require-hashes", "--requirement=requirements.txt"]


def _remove_withheld(lock: Lock, venv: Venv) -> None:
    for pattern in lock.withheld.patterns:
        for file in [file for file in venv.site_packages.glob(pattern) if file.is_file()]:
            file.unlink()


def _link_all_but(files: Iterable[str], package: str, shared: Venv, venv: Venv) -> set[str]:
    """Give the names within site-packages that `files` lie under."""
    own = {name.partition("/")[0] for name in files}
    infos = (path.name for path in shared.site_packages.glob("*.dist-info"))
    records = (name for name in infos if canonicalize_name(name.partition("-")[0]) == package)
    link_venv(shared.prefix, venv.prefix, {*own, *records, startup.FOLDER})
    return own
