"""Stream a build context out of a virtual environment that the host has installed from the lock."""

import csv
import importlib.metadata
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.environment import bindings
from harness.environment.images import PREFIX, is_shared
from harness.environment.startup import STARTUP_FILE
from harness.environment.venvs import Venv
from harness.errors import SetupError

_CHUNK = 1 << 20
# uv starts a script with its Python's path, or, where that has a space or is long, with a line of shell.
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' [^\n]*\n' '''\n|#![^\n]*/bin/python[\d.]*\n")


def layer_files(venv: Venv, *, shared: bool) -> dict[str, Path]:
    """The files of the shared packages or of all the others, by their path within the environment."""
    (site_packages,) = venv.prefix.glob("lib/*/site-packages")
    files = [] if shared else [site_packages / STARTUP_FILE, *site_packages.glob(f"{bindings.FOLDER}/**/*")]
    for package in importlib.metadata.distributions(path=[str(site_packages)]):
        if is_shared(canonicalize_name(package.name)) == shared:
            records = csv.reader((package.read_text("RECORD") or "").splitlines())
            files += (Path(os.path.normpath(site_packages / record[0])) for record in records if record)
    return {str(file.relative_to(venv.prefix)): file for file in sorted(files) if file.is_file()}


def check_glibc(venv: Venv, glibc: str, base: str) -> None:
    """The wheels were chosen for the host.

    One that needs a newer C library would fail as if the engine had.
    """
    for package in importlib.metadata.distributions(
        path=[str(path) for path in venv.prefix.glob("lib/*/site-packages")]
    ):
        tags = package.read_text("WHEEL") or ""
        needs = [Version(f"{major}.{minor}") for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", tags)]
        if needs and (not glibc or min(needs) > Version(glibc)):
            raise SetupError(
                f"{package.name} needs glibc {min(needs)}, and {base} has {glibc or 'none'}. "
                "Pass a newer --base-image."
            )


def stream_context(dockerfile: str, files: Mapping[str, Path]) -> Iterator[bytes]:
    """A tar archive, in pieces: it can be larger than memory."""
    yield from _member("Dockerfile", 0o644, dockerfile.encode())
    for name, file in files.items():
        status = file.stat()
        mode = 0o755 if status.st_mode & 0o100 else 0o644
        if name.startswith("bin/") and status.st_size < _CHUNK:
            data = file.read_bytes()
            if shebang := _SHEBANG.match(data):
                data = f"#!{PREFIX}/bin/python\n".encode() + data[shebang.end() :]
            yield from _member(f"environment/{name}", mode, data)
            continue
        yield _header(f"environment/{name}", mode, status.st_size)
        with file.open("rb") as stream:
            yield from iter(lambda: stream.read(_CHUNK), b"")
        yield from _padding(status.st_size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, mode: int, data: bytes) -> Iterator[bytes]:
    yield _header(name, mode, len(data)) + data
    yield from _padding(len(data))


def _header(name: str, mode: int, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.mode, member.size = mode, size
    return member.tobuf()


def _padding(size: int) -> Iterator[bytes]:
    if size % tarfile.BLOCKSIZE:  # An empty piece would end a chunked upload.
        yield bytes(-size % tarfile.BLOCKSIZE)
