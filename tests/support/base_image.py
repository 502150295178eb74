"""A base image made of this machine's own Python and a few tools, for where no registry can be reached."""

import io
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

_TOOLS = (
    *("sh", "bash", "cat", "cp", "env", "id", "ln", "ls", "mkdir", "sleep", "touch", "true", "uname"),
    *("mkfifo", "mktemp", "rm", "tee"),
)
# What manylinux wheels may take from the system.
_SYSTEM_LIBRARIES = (
    "libstdc++.so.6",
    "libgcc_s.so.1",
    "libz.so.1",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
)
_UNNEEDED = re.compile(
    r"/(site-packages|dist-packages|test|idlelib|tkinter|lib2to3|config-3[^/]*|EXTERNALLY-MANAGED)$|\.opt-\d\.pyc$"
)


def make_base_image(api, name: str) -> None:
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    tools = [Path(shutil.which(tool)) for tool in _TOOLS]
    linked = subprocess.run(
        ["ldd", python, *tools, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    needed = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked.stdout)}
    system = next(path.parent for path in needed if path.name == "libc.so.6")
    needed |= {system / name for name in _SYSTEM_LIBRARIES if (system / name).exists()}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(python, "usr/local/bin/python3")
        tar.add(
            library,
            f"usr/local/lib/{library.name}",
            filter=lambda item: None if _UNNEEDED.search(item.name) else item,
        )
        for tool in tools:
            tar.add(tool, f"bin/{tool.name}")
        for path in sorted(needed):
            tar.add(path, path if path.name.startswith("ld-") else system / path.name)
        if certificates := ssl.get_default_verify_paths().cafile:
            tar.add(certificates, "etc/certificates.pem")
        temporary = tarfile.TarInfo("tmp")
        temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(temporary)
    repository, _, tag = name.rpartition(":")
    settings = ["ENV PATH=/usr/local/bin:/bin", "ENV PIP_CERT=/etc/certificates.pem"]
    api.import_image_from_data(archive.getvalue(), repository=repository, tag=tag, changes=settings)
