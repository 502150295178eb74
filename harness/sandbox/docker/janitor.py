"""Remove a container whose harness died between creating and starting it. A started one ends by itself."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_TRIES, _PAUSE = 15, 0.2  # The engine may still be creating it.


@contextmanager
def removing_if_we_die(name: str) -> Iterator[None]:
    """Only a shell waits, on a pipe from us. Python starts if that closes with no word."""
    command = ["sh", "-c", 'read -r _ || exec "$@"', "sh", sys.executable, "-I", __file__, name]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            yield
        finally:
            janitor.communicate(b"\n")


def _remove(name: str) -> None:
    import docker

    api = docker.from_env().api
    for _ in range(_TRIES):
        with suppress(docker.errors.APIError):
            api.remove_container(name, force=True, v=True)
            return
        time.sleep(_PAUSE)


if __name__ == "__main__":
    _remove(sys.argv[1])
