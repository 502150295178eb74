"""Resolve a request into a lock, with dependencies as they stood on its day."""

import datetime
import platform
import sys
import tomllib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from harness.environment.index.releases import Index
from harness.environment.index.uv import Uv
from harness.environment.lock import Lock, LockedPackage
from harness.environment.recipes import SdistBuild
from harness.environment.request import LockRequest
from harness.environment.sources import Source, Sources
from harness.errors import SetupError
from harness.files import owned_folder

# The C library assumed for another architecture's lock: that of Ubuntu 22.04.
_FOREIGN_PLATFORM = "manylinux_2_35"


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def python_request(version: str) -> str:
    """What to ask uv for: our own interpreter if it fits, as that one certainly exists."""
    ours = f"{platform.python_version()}.".startswith(f"{version}.")
    return str(Path(sys.executable).resolve()) if ours else version


@dataclass(frozen=True)
class Resolver:
    index: Index
    uv: Uv
    sources: Sources
    scratch: Path

    def resolve(self, request: LockRequest) -> Lock:
        started = today()
        releases = [self.index.release(name, version) for name, version in request.target.versions.items()]
        days = [release.day for release in releases]
        as_of = request.as_of or (None if None in days else max(filter(None, days), default=started))
        with ExitStack() as stack:
            folder = stack.enter_context(owned_folder(self.scratch, "resolve-"))
            wanted = [
                *(str(pin) for pin in request.target.pins if pin.name not in request.from_sdist),
                *request.add,
                *request.requires,
            ]
            packages = []
            for name, build in request.from_sdist.items():
                version = request.target.versions[name]
                source = stack.enter_context(self.sources.open(name, version))
                packages.append(LockedPackage(name, version, (source.hash,), source.size, build.env))
                wanted.append(f"-r {_requirements_file(name, source, build).as_uri()}")
            options = self._wheels_only(request.vouched, folder) if request.vouched else []
            packages += self._compile_plain(
                request, wanted, as_of if as_of and as_of < started else None, folder, options
            )
        if as_of is None and (drifting := {package.name for package in packages} - request.exact_names):
            raise SetupError(
                f"The index gives no upload time for {request.target}, so dependencies such as "
                f"{min(drifting)} cannot be resolved as of its day. "
                "Use an index that gives them, or pass --as-of today."
            )
        return Lock(
            target=str(request.target),
            python=request.python,
            architecture=request.architecture,
            as_of=as_of,
            packages=tuple(sorted(packages, key=lambda package: package.name)),
            provisional_on=started if as_of and as_of >= started else None,
        )

    def _wheels_only(self, vouched: LockRequest, folder: Path) -> list[str]:
        """To learn what an sdist needs, uv runs its code. Only the engines' own dependencies may be one."""
        own = () if vouched.is_empty else self.resolve(vouched).packages
        built = [package for package in own if package.lacks_wheel]
        options = ["--only-binary=:all:", *(f"--no-binary={package.name}" for package in built)]
        return [*options, "--constraints", _write(folder / "built.txt", (package.pin for package in built))]

    def _compile_plain(
        self,
        request: LockRequest,
        wanted: list[str],
        as_of: datetime.date | None,
        folder: Path,
        options: list[str],
    ) -> list[LockedPackage]:
        """`torch==2.13.0` matches an index's 2.13.0+cpu too, and an engine would get the blame for it."""
        packages = self._compile(request, wanted, as_of, folder, options)
        plain = [f"{item.name}==={item.version.public}" for item in packages if item.version.local == "cpu"]
        if plain:
            (folder / "pylock.toml").unlink()  # uv would prefer what it holds.
            with suppress(SetupError):  # Then that build is the only one, or was asked for.
                return self._compile(request, [*wanted, *plain], as_of, folder, options)
        return packages

    def _compile(
        self,
        request: LockRequest,
        wanted: list[str],
        as_of: datetime.date | None,
        folder: Path,
        options: list[str],
    ) -> list[LockedPackage]:
        arguments: list[str | Path] = ["pip", "compile", _write(folder / "wanted.txt", wanted)]
        arguments += ["--output-file=pylock.toml", "--resolution=highest", *self.uv.index_arguments]
        arguments += ["--python", Path(sys.executable).resolve(), "--python-version", request.python]
        if request.architecture != platform.machine():
            arguments += ["--python-platform", f"{request.architecture}-{_FOREIGN_PLATFORM}"]
        if request.override:
            arguments += ["--overrides", _write(folder / "overrides.txt", request.override)]
        if left_out := (*request.leave_out, *request.from_sdist):
            arguments += ["--excludes", _write(folder / "excludes.txt", left_out)]
        if as_of:
            arguments += [f"--exclude-newer={as_of}T23:59:59.999999Z"]
            arguments += [f"--exclude-newer-package={name}=false" for name in sorted(request.exact_names)]
        what = f"{str(request.target) or 'the requirements'}{f' as of {as_of}' if as_of else ''}"
        what += " from wheels, as it is confined" * bool(options)
        self.uv.run([*arguments, *options], doing=f"resolve {what}", cwd=folder)
        resolved = tomllib.loads((folder / "pylock.toml").read_text(encoding="utf-8"))
        return [_locked(package) for package in resolved.get("packages", ())]


def _requirements_file(name: str, source: Source, build: SdistBuild) -> Path:
    for file in (source.tree / candidate for candidate in build.requirements):
        if file.is_file():
            return file
    raise SetupError(
        f"The sdist of {name} has no {' or '.join(build.requirements)}. Correct its recipe in images/."
    )


def _write(path: Path, lines: Iterable[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path.name  # uv splits some of its path arguments at spaces.


def _locked(package: dict[str, Any]) -> LockedPackage:
    wheels = package.get("wheels", [])
    files = [*wheels, *([package["sdist"]] if "sdist" in package else [])]
    hashes = {f"sha256:{file['hashes']['sha256']}" for file in files if "sha256" in file.get("hashes", {})}
    if not hashes:
        raise SetupError(
            f"{package['name']} cannot be locked: it comes by URL, or its index gives no SHA-256. "
            "Override it with a release, in a recipe."
        )
    size = max(file.get("size", 0) for file in wheels or files)
    return LockedPackage(
        package["name"], Version(package["version"]), tuple(sorted(hashes)), size, lacks_wheel=not wheels
    )
