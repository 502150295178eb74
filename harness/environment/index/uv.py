"""Run uv against the user's index, with our own package cache."""

import collections
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import uv

from harness.environment.index.settings import IndexSettings
from harness.errors import SetupError
from harness.progress import Progress
from harness.redaction import Redactor

# Ends uv, and whatever it is building, as soon as our end of its standard input closes: also after kill -9.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'

# Of uv's variables, these say how to reach an index or a Python. The others could change what a lock holds.
_KEPT_UV_VARIABLES = (
    "UV_ASTRAL_MIRROR",
    "UV_CONCURRENT_",
    "UV_CONFIG_FILE",
    "UV_CREDENTIALS_",
    "UV_HTTP_",
    "UV_KEYRING_",
    "UV_LINK_MODE",
    "UV_MANAGED_PYTHON",
    "UV_NATIVE_TLS",
    "UV_NO_CONFIG",
    "UV_NO_MANAGED_PYTHON",
    "UV_OFFLINE",
    "UV_PYTHON_",
    "UV_SYSTEM_CERTS",
)
_DROPPED_VARIABLES = (
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "PYTHONPATH",
    "PYTHONHOME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
)
_LINES_SHOWN = 25
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "os error 28", "os error 122")
_NO_NETWORK = ("Failed to fetch", "Request failed after", "error sending request")


class DiskFullError(SetupError):
    """An install ran out of space, and may succeed once there is more."""


class UnresolvableError(SetupError):
    """The index answered, and has no set of packages that meets the requirements."""


@dataclass(frozen=True)
class Uv:
    settings: IndexSettings
    packages: Path
    """uv's cache. On the environments' file system, it shares its files with them through hard links."""
    progress: Progress

    @property
    def index_arguments(self) -> list[str]:
        return ["--no-index"] * self.settings.no_index

    def run(
        self,
        arguments: Sequence[str | Path],
        *,
        doing: str,
        cwd: Path,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Run uv, or raise SetupError. `doing` completes the sentence "Could not ..."."""
        self._claim_packages()
        command = ["sh", "-c", _TETHER, "uv", uv.find_uv_bin(), "--color=never", "--no-progress", *arguments]
        redactor = Redactor.for_user(self.settings.urls)
        tail: collections.deque[str] = collections.deque(maxlen=_LINES_SHOWN)
        with subprocess.Popen(
            command,
            cwd=cwd,
            env={**self._variables(), **(variables or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            assert process.stderr is not None
            for raw_line in process.stderr:
                line = redactor.raw(raw_line).decode(errors="replace").rstrip()
                if line and not line.startswith((" + ", " - ", "warning: ")):
                    tail.append(line)
                    self.progress.detail(line.strip())
            process.wait()
        if process.returncode:
            raise _failure(doing, "\n".join(tail))

    def _claim_packages(self) -> None:
        """uv empties the whole folder when it cleans, so it must not be one that the user had there."""
        if (mark := self.packages.with_name(f"{self.packages.name}.ours")).exists():
            return
        names = [path.name for path in self.packages.glob("*")]
        if names and "CACHEDIR.TAG" not in names and not mark.exists():  # Another run may just have begun.
            raise SetupError(
                f"{self.packages} holds files that are not ours. Point REPRO_CACHE at a folder of its own."
            )
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()

    def _variables(self) -> dict[str, str]:
        kept = {
            name: value
            for name, value in os.environ.items()
            if name not in _DROPPED_VARIABLES
            and (not name.startswith("UV_") or name.startswith(_KEPT_UV_VARIABLES))
        }
        return {**kept, **self.settings.uv_variables(), "UV_CACHE_DIR": str(self.packages)}


def _failure(doing: str, output: str) -> SetupError:
    if any(sign in output for sign in _FULL_DISK):
        return DiskFullError(
            f"Could not {doing}: the disk is full. Free some space, or move REPRO_CACHE.\n{output}"
        )
    if any(sign in output for sign in _NO_NETWORK):
        return SetupError(
            f"Could not {doing}: the package index cannot be reached, or refuses us. "
            f"Check the network, and your pip or uv index settings.\n{output}"
        )
    kind = UnresolvableError if "No solution found" in output else SetupError
    return kind(
        f"Could not {doing}. If a pin is at fault, see `repro docs environments` on recipes.\n{output}"
    )
