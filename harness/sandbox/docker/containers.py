"""Ask for a cell's container, and run it so that it cannot outlive us."""

import os
import select
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.types import DeviceRequest, Mount, Ulimit

from harness.driver.kills import NOTICE
from harness.files import hold_if_free
from harness.host import count_kills, find_kill_counter, read_kills
from harness.sandbox.docker.engine import Engine, explained
from harness.sandbox.docker.janitor import removing_if_we_die
from harness.sandbox.job import CONTROL_NODES, DRIVER_FILES, Job, driver_arguments

# The exact request for a cell's container. It is pure, so that it can be checked with no device.

JOB_LABEL = "repro-matrix.job"
_RDMA = "/dev/infiniband"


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
            Mount(path, str(_at(host, path)), type="bind", read_only=True)
            for path in DRIVER_FILES
            if _at(host, path).exists()
        ]
        # The nodes belong to the driver's group, which the image does not know the user to be in.
        groups = {_at(host, node).stat().st_gid for node in nodes if _at(host, node).exists()}
        host_config["group_add"] = [str(group) for group in sorted(groups)]
    if job.among_hosts and job.devices and (cards := sorted(_at(host, _RDMA).glob("*"))):
        # Engines move caches and collectives between hosts through these, in memory that they pin.
        shared = [f"{_RDMA}/{card.name}:{_RDMA}/{card.name}:rwm" for card in cards if not card.is_dir()]
        host_config["devices"] = [*host_config.get("devices", ()), *shared]
        host_config["ulimits"] = [Ulimit(name="memlock", soft=-1, hard=-1)]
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


# Run a container that cannot outlive us.

_TEARDOWN_PATIENCE = 40
_FRAME_HEADER = 8


class Container:
    def __init__(self, engine: Engine, container_id: str, attachment: socket.socket) -> None:
        self._engine = engine
        self._id = container_id
        self._attachment = attachment
        self._received = b""
        self._ended = False
        self._since = int(time.time()) - 1
        self._kills = 0
        self._counter: Path | None = None
        self._kills_before = 0

    def start(self) -> None:
        self._engine.api.start(self._id)
        with suppress(APIError):  # It may be gone already.
            self._counter = find_kill_counter(
                str(self._engine.api.inspect_container(self._id)["State"]["Pid"])
            )
        if self._counter and self._id not in str(self._counter):
            self._kills_before = count_kills(self._counter)

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (
            not self._ended
            and select.select([self._attachment], [], [], max(0, deadline - time.monotonic()))[0]
        ):
            try:
                data = self._attachment.recv(65536)
            except ConnectionError:
                data = b""
            self._received += data
            self._ended = not data
        return self._ended

    def stop(self) -> None:
        with suppress(OSError):
            self._attachment.shutdown(socket.SHUT_WR)

    def memory_kills(self) -> int | None:
        counted = read_kills(self._counter) if self._counter else None
        if counted is None and not self._kills and not self._ended:
            return None
        self._kills = max(self._kills, (counted or 0) - self._kills_before)
        if self._ended and NOTICE in self.output():  # The counter goes with the container.
            self._kills = max(self._kills, 1)
        if self._ended and not self._kills:  # The driver itself may have been killed. The engine often knows.
            with explained("ask Docker how the container ended"):
                wanted = {"container": self._id, "event": "oom"}
                events = self._engine.api.events(self._since, f"{time.time():.6f}", wanted, decode=True)
                self._kills = sum(1 for _ in events)
        return self._kills

    def output(self) -> str:
        """Both streams, out of the engine's frames."""
        data, text = self._received, b""
        while data:
            end = _FRAME_HEADER + int.from_bytes(data[4:_FRAME_HEADER])
            text, data = text + data[_FRAME_HEADER:end], data[end:]
        return text.decode(errors="replace")

    def last_words(self) -> str:
        return self.output().strip().rpartition("\n")[2]


@contextmanager
def run_container(engine: Engine, request: dict[str, Any]) -> Iterator[Container]:
    api, request = engine.api, engine.to_start(request)
    with ExitStack() as stack:
        with _created(engine, request, stack) as container_id, explained("start the container"):
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            stream = stack.enter_context(api.attach_socket(container_id, streams))
            attachment = socket.fromfd(stream.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
            container = Container(engine, container_id, stack.enter_context(attachment))
            container.start()
        try:
            yield container
        finally:
            container.stop()
            container.wait(_TEARDOWN_PATIENCE)


def as_recorded(engine: Engine, request: dict[str, Any]) -> dict[str, Any]:
    """Have the engine create a container that never starts, and give the HostConfig that it made of it."""
    lifetime = ExitStack()
    with _created(engine, request, lifetime) as container_id, lifetime, explained("inspect the container"):
        return dict(engine.api.inspect_container(container_id)["HostConfig"])


@contextmanager
def _created(engine: Engine, request: dict[str, Any], lifetime: ExitStack) -> Iterator[str]:
    """The container goes with `lifetime`. Within this context, it also goes if we are killed."""
    name = f"repro-matrix-{os.urandom(8).hex()}"
    with removing_if_we_die(name):
        with explained("create the container"):
            host_config = engine.api.create_host_config(**request["host_config"])
            arguments = {**request, "host_config": host_config, "name": name}
            container_id = engine.api.create_container(**arguments)["Id"]
        lifetime.callback(_remove, engine, container_id)
        yield container_id


def containers_below(engine: Engine, folder: Path) -> list[str]:
    """The short ids of those whose job is within `folder`."""
    with explained("list containers"):
        found = engine.api.containers(all=True, filters={"label": JOB_LABEL})
    return [item["Id"][:12] for item in found if Path(item["Labels"][JOB_LABEL]).is_relative_to(folder)]


def remove_abandoned(engine: Engine) -> int:
    """Remove containers that were never started and whose janitor was killed too, and count them."""
    with explained("list containers"):
        found = engine.api.containers(all=True, filters={"label": JOB_LABEL, "status": "created"})
    abandoned = [item["Id"] for item in found if _is_abandoned(Path(item["Labels"][JOB_LABEL]))]
    for container_id in abandoned:
        _remove(engine, container_id)
    return len(abandoned)


def _is_abandoned(job_folder: Path) -> bool:
    try:
        if not job_folder.exists():
            return job_folder.parent.exists()  # Otherwise it may belong to a harness with other mounts.
        with hold_if_free(job_folder) as free:
            return free
    except PermissionError:
        return False


def _remove(engine: Engine, container_id: str) -> None:
    # The engine may be removing it already, or be gone itself; the SDK's errors are all OSErrors.
    with suppress(OSError):
        engine.api.remove_container(container_id, force=True, v=True)
    with suppress(OSError):
        engine.api.wait(container_id, timeout=_TEARDOWN_PATIENCE, condition="removed")
