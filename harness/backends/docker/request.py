"""The exact request for a cell's container. It is pure, so that it can be checked with no device."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Mount

from harness.backends.ascend import CONTROL_NODES, DRIVER_FILES
from harness.backends.base import Job, driver_arguments

JOB_LABEL = "repro-matrix.job"


@dataclass(frozen=True)
class Host:
    user: str
    shared_memory: int
    root: Path = Path("/")
    accounts: Mapping[str, Path] = field(default_factory=dict)
    """Files that know the user, by the path at which they replace the image's."""


def container_request(
    image: str, python: str, job: Job, writable: Sequence[Path], host: Host
) -> dict[str, Any]:
    """The arguments of the SDK's `create_container`, with those of `create_host_config` under host_config."""
    mounts = [
        *(_bind(path, read_only=True) for path in job.read_only),
        *(_bind(path, read_only=False) for path in (job.folder, job.temporary, *writable)),
        *(Mount(inside, str(file), type="bind", read_only=True) for inside, file in host.accounts.items()),
    ]
    host_config: dict[str, Any] = {
        # With stdin_open, this ends the container with us: the driver exits when our attachment closes.
        "auto_remove": True,
        "network_mode": "host" if job.network else "none",
        "shm_size": host.shared_memory,  # Workers exchange tensors through it, and the default is 64 MB.
        "log_config": {"type": "none"},
        "mounts": list({mount["Target"]: mount for mount in mounts}.values()),
    }
    if job.devices and job.devices[0].kind == "cuda":
        ids = [device.id for device in job.devices]
        host_config["device_requests"] = [
            DeviceRequest(driver="nvidia", device_ids=ids, capabilities=[["gpu"]])
        ]
    elif job.devices:
        nodes = [*(f"/dev/{device.id}" for device in job.devices), *CONTROL_NODES]
        host_config["devices"] = [f"{node}:{node}:rwm" for node in nodes]
        host_config["mounts"] += [
            _bind(Path(path), read_only=True) for path in DRIVER_FILES if _at(host, path).exists()
        ]
        # The nodes belong to the driver's group, which the image does not know the user to be in.
        groups = {_at(host, node).stat().st_gid for node in nodes if _at(host, node).exists()}
        host_config["group_add"] = [str(group) for group in sorted(groups)]
    return {
        "image": image,
        "entrypoint": [
            python
        ],  # Always ours: those of official images start a server, and change between releases.
        "command": driver_arguments(job),
        "user": host.user,
        "hostname": None if job.network else "localhost",
        "stdin_open": True,
        "detach": False,
        # Some images ask for every GPU, which a host whose default runtime is NVIDIA's would grant.
        "environment": {} if "device_requests" in host_config else {"NVIDIA_VISIBLE_DEVICES": "void"},
        "healthcheck": {"test": ["NONE"]},
        "labels": {JOB_LABEL: str(job.folder)},
        "use_config_proxy": False,
        "host_config": host_config,
    }


def calling_user(*, rootless: bool) -> str:
    """So that the files which a cell writes are the caller's. A rootless engine maps them to root."""
    return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"


def _bind(path: Path, *, read_only: bool) -> Mount:
    return Mount(str(path), str(path), type="bind", read_only=read_only)


def _at(host: Host, path: str) -> Path:
    return host.root / path.lstrip("/")
