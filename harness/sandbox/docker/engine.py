"""Reach the Docker engine, and say what its failures mean."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, NotFound

from harness.errors import SetupError
from harness.files import hold, hold_if_free
from harness.progress import Progress
from harness.sandbox.leases import host_wide_file

_PATIENCE = 600  # Of one call. Committing a layer of several gigabytes is silent for minutes.
_ADVICE = {
    r"could not select device driver|nvidia-container|unknown or invalid runtime": (
        "Docker cannot hand out GPUs. Install the NVIDIA Container Toolkit and restart Docker, "
        "or pass --backend venv."
    ),
    r"error gathering device information": "A device file is missing. Check `npu-smi info`.",
    r"bind source path does not exist": (
        "The engine does not see this machine's files. Run repro on the engine's own host, "
        "or pass --backend venv."
    ),
    r"no space left on device": "Docker's disk is full. Run `repro gc`, or move Docker's data-root.",
    r"executable file not found": "The image has no `python3` on its PATH. Pass --base-image one that has.",
}


class Engine:
    """The connection is made when it is first needed."""

    @cached_property
    def api(self) -> docker.APIClient:
        where = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        if not where.startswith("unix:"):
            raise SetupError(
                f"DOCKER_HOST is {where}, but cells mount this machine's files. Use a local engine's socket."
            )
        try:
            return docker.APIClient(where, version="auto", timeout=_PATIENCE, max_pool_size=64)
        except DockerException as error:
            if "Permission denied" in str(error):
                advice = "Join the `docker` group and log in again, or pass --backend venv."
                raise SetupError(
                    f"You have no permission to use Docker's socket, {where}. {advice}"
                ) from None
            raise SetupError(
                f"No Docker engine answers at {where}. Start one, or pass --backend venv."
            ) from None

    @cached_property
    def info(self) -> dict[str, Any]:
        with explained("ask Docker about itself"):
            return dict(self.api.info())

    @property
    def is_rootless(self) -> bool:
        return any("rootless" in option for option in self.info.get("SecurityOptions") or ())

    @property
    def host_root(self) -> Path:
        """Below it lie the files of the host's driver."""
        return Path("/")

    def to_start(self, request: dict[str, Any]) -> dict[str, Any]:
        """The container to start for a request. Only a rehearsal starts another."""
        return request

    def find_image(self, name: str) -> dict[str, Any] | None:
        with explained(f"look for the image {name}"):
            try:
                return dict(self.api.inspect_image(name))
            except NotFound:
                return None

    def fetch_image(self, name: str, progress: Progress) -> dict[str, Any]:
        """An image that is here is never pulled again, so that a moved tag cannot change a cell."""
        if image := self.find_image(name):
            return image
        advice = "Check its name and the network, `docker load` it, or pass --base-image."
        with progress.task(f"Pulling {name}"), explained(f"pull the image {name}, which is not here", advice):
            for event in self.api.pull(name, stream=True, decode=True):
                if "error" in event:
                    raise DockerException(event["error"])
                progress.detail(f"{event.get('status', '')} {event.get('progress', '')}")
            return dict(self.api.inspect_image(name))


@contextmanager
def explained(doing: str, advice: str = "See `repro doctor`.") -> Iterator[None]:
    """Turn the SDK's errors into a SetupError. `doing` completes the sentence "Could not ..."."""
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        cause = str((error.explanation or error) if isinstance(error, APIError) else error)
        known = (text for pattern, text in _ADVICE.items() if re.search(pattern, cause, re.IGNORECASE))
        raise SetupError(f"Could not {doing}: {cause.rstrip('.')}. {next(known, advice)}") from None


# The images that the cache answers for. One is ours only if it has our name and the cache has its entry.

REPOSITORY = "repro-matrix"


def keeping(key: str) -> AbstractContextManager[None]:
    """Keep an image from every cache's eviction: caches on one host share an engine and its names."""
    return hold(host_wide_file(f"image-{key}"), shared=True)


class OwnedImages:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def size(self, key: str) -> int:
        """The bytes that the image adds to its parent."""
        with suppress(SetupError, OSError):
            image = self._engine.find_image(f"{REPOSITORY}:{key}")
            if image and (parent := image.get("Parent")):
                return int(image["Size"] - self._engine.api.inspect_image(parent)["Size"])
        return 0

    def remove(self, key: str) -> bool:
        """Say whether it is gone.

        Without force, the engine keeps one that a container or another name uses.
        """
        try:
            with hold_if_free(host_wide_file(f"image-{key}")) as unused:
                if not unused:
                    return False
                self._engine.api.remove_image(f"{REPOSITORY}:{key}", force=False)
        except NotFound:
            pass
        except (APIError, SetupError, OSError):
            return False
        return True
