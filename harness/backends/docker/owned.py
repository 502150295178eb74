"""The images that the cache answers for. One is ours only if it has our name and the cache has its entry."""

from contextlib import AbstractContextManager, suppress

from docker.errors import APIError, NotFound

from harness.backends.docker.engine import Engine
from harness.errors import SetupError
from harness.files import hold, hold_if_free
from harness.hardware.leases import host_wide_file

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
