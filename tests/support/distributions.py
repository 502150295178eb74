"""Wheels and sdists, made in memory."""

import io
import tarfile
import zipfile
from collections.abc import Iterable, Mapping

Files = Mapping[str, str | bytes]

_PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# Needs nothing from an index. The wheel's module `built_with` keeps some variables that it saw.
_BACKEND = """\
import glob, os, shutil, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if os.environ.get("BUILD_FAILS"):
        raise SystemExit("the compiler gave up")
    kept = ("BUILD_", "TORCH_DEVICE")
    seen = {name: value for name, value in sorted(os.environ.items()) if name.startswith(kept)}
    wheel = shutil.copy(glob.glob("*.whl")[0], wheel_directory)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("built_with.py", f"VARIABLES = {seen!r}")
    return os.path.basename(wheel)
"""


def module_name(name: str) -> str:
    return name.replace("-", "_")


def metadata(name: str, version: str, requires: Iterable[str] = ()) -> str:
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {item}" for item in requires), ""])


def make_wheel(
    name: str, version: str, requires: Iterable[str] = (), files: Files | None = None
) -> tuple[str, bytes]:
    """Give the file's name and bytes. The wheel has a module of the package's name, with `VERSION`."""
    module = module_name(name)
    info = f"{module}-{version}.dist-info"
    contents = {
        f"{module}.py": f"VERSION = {version!r}\n",
        **(files or {}),
        f"{info}/METADATA": metadata(name, version, requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*contents, f"{info}/RECORD"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in contents.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return f"{module}-{version}-py3-none-any.whl", buffer.getvalue()


def make_sdist(
    name: str, version: str, requires: Iterable[str] = (), files: Files | None = None
) -> tuple[str, bytes]:
    """Give the name and bytes of an sdist that holds `files`, and builds into `make_wheel`'s wheel."""
    top, requires = f"{module_name(name)}-{version}", tuple(requires)
    contents = {
        "PKG-INFO": metadata(name, version, requires),
        "pyproject.toml": _PYPROJECT,
        "backend.py": _BACKEND,
        **dict([make_wheel(name, version, requires)]),
        **(files or {}),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, data in contents.items():
            raw = data.encode() if isinstance(data, str) else data
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size = len(raw)
            archive.addfile(member, io.BytesIO(raw))
    return f"{top}.tar.gz", buffer.getvalue()
