"""Look inside an image: its Python, its packages and its variables.

An image never changes, so once is enough.
"""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.backends.ascend import SETUP_SCRIPTS
from harness.backends.docker.containers import run_container
from harness.backends.docker.engine import Engine
from harness.backends.docker.request import JOB_LABEL
from harness.errors import SetupError
from harness.files import owned_folder, write_whole

_PATIENCE = 300
_MARK = "contents: "
_PROBE = f"""
import importlib.metadata, json, os, platform, sys
first_wins = list(importlib.metadata.distributions())[::-1]
packages = {{found.metadata["Name"]: found.version for found in first_wins}}
print("\\n{_MARK}" + json.dumps({{
    "python": sys.executable, "python_version": platform.python_version(), "architecture": platform.machine(),
    "glibc": platform.libc_ver()[1], "packages": packages, "variables": dict(os.environ),
    "accounts": {{
        path: open(path, errors="replace").read()
        for path in ("/etc/passwd", "/etc/group") if os.path.isfile(path)
    }},
}}))
"""
_OF_THE_PROBE = ("HOME", "HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_", "NVIDIA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Contents:
    python: str
    python_version: str
    architecture: str
    glibc: str
    packages: dict[str, str]
    variables: dict[str, str]
    accounts: dict[str, str]
    """The text of /etc/passwd and /etc/group."""


def read_contents(
    engine: Engine, image: dict[str, Any], memory: Path, *, with_cann: bool = False
) -> Contents:
    file = memory / f"{image['Id'].rpartition(':')[2]}{'-cann' * with_cann}.json"
    with suppress(OSError, ValueError, TypeError):
        return Contents(**json.loads(file.read_bytes()))
    found = _probe(engine, image, memory, with_cann)
    found["variables"] = {
        name: value for name, value in found["variables"].items() if name not in _OF_THE_PROBE
    }
    write_whole(file, json.dumps(found))
    return Contents(**found)


def _probe(engine: Engine, image: dict[str, Any], memory: Path, with_cann: bool) -> dict[str, Any]:
    command = ["python3", "-c", _PROBE]
    if with_cann:
        setup = "".join(f"[ ! -f {script} ] || . {script}; " for script in SETUP_SCRIPTS)
        command = [
            "/bin/sh",
            "-c",
            f'exec "$(command -v bash || echo sh)" -c {shlex.quote(setup + shlex.join(command))}',
        ]
    with owned_folder(memory, "probe-") as owner:
        request = {
            "image": image["Id"],
            "entrypoint": command[:1],
            "command": command[1:],
            "stdin_open": True,
            "environment": {"NVIDIA_VISIBLE_DEVICES": "void"},
            "labels": {JOB_LABEL: str(owner)},
            "use_config_proxy": False,  # A proxy's password must not come back among the variables.
            "host_config": {"auto_remove": True, "network_mode": "none"},
        }
        with run_container(engine, request) as container:
            container.wait(_PATIENCE)
    for line in container.output().splitlines():
        if line.startswith(_MARK):
            return dict(json.loads(line.removeprefix(_MARK)))
    name = next(iter(image.get("RepoTags") or ()), image["Id"])
    raise SetupError(
        f"Python does not run in the image {name}: {container.last_words()}. Pass another --base-image."
    )
