"""Ray nodes on one machine that share no files: each has a folder that is hidden from the others."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.project import Project, eventually

ADDRESS = "127.0.0.1:6379"
NPU_TABLE = "\n".join(
    f"| {number} 910B3 | OK | 90 40 0 / 0 |\n| 0 | 0000:C{number}:00.0 | 0 0 / 0 3400 / 65536 |"
    for number in range(2)
)


def on_loopback_only() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


class Cluster:
    """Three nodes of one CPU each. The third has two NPUs, by the word of a stand-in for npu-smi."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._temporary = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # Short: it holds sockets.
        (token := project.root / "token").write_text(secrets.token_hex(32))
        project.variables |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(token),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_register_timeout_seconds": "600",  # For a busy machine.
            "RAY_enable_worker_prestart": "0",
            "RAY_TMPDIR": str(self._temporary),
        }

    def __enter__(self):
        try:
            self.start("head", "--head", "--port=6379", "--include-dashboard=false")
            self.start("second")
            self.start("npu", '--resources={"NPU": 2}')
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.nodes):
            self.kill(name)
        shutil.rmtree(self._temporary, ignore_errors=True)

    def start(self, name: str, *arguments: str) -> None:
        """Start a node under this host name. It cannot see the project's folder, nor its images."""
        project, number = self.project, len(list(self.project.root.glob("node-*")))
        home = project.root / f"node-{number}-{name}"
        (home / "bin").mkdir(parents=True)
        if name.startswith("npu"):
            (home / "bin/npu-smi").write_text(f"#!/bin/sh\necho '{NPU_TABLE}'\n")
            (home / "bin/npu-smi").chmod(0o755)
        hide = 'hostname "$1" && mount -t tmpfs none "$2" && mount -t tmpfs none "$3" && shift 3 && exec "$@"'
        command = [
            *("unshare", "--mount", "--uts", "sh", "-c", hide, "sh", name, project.folder, project.images),
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"),
            *("--object-store-memory=100000000", "--node-ip-address=127.0.0.1"),
            *(f"--min-worker-port={20000 + 1000 * number}", f"--max-worker-port={20999 + 1000 * number}"),
            *arguments,
            *[f"--address={ADDRESS}"] * ("--head" not in arguments),
        ]
        variables = {
            **project.environ,
            "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "REPRO_CACHE": str(home / "cache"),
            "REPRO_LEASES": str(home / "leases"),
            "PYTHONUNBUFFERED": "1",
        }
        with (log := home / "log").open("wb") as stream:
            self.nodes[name] = process = subprocess.Popen(
                command, env=variables, cwd=home, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )
        eventually(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def kill(self, name: str) -> None:
        """End the node's own processes with no warning, by their ids. A cell's sandbox is left to notice."""
        process = self.nodes.pop(name)
        for pid in _ray_processes(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()

    def node_of(self, pid: int) -> str:
        return next(name for name, node in self.nodes.items() if pid in _family(node.pid))

    def run(self, *arguments):
        return self.project.run(*arguments, "--ray", ADDRESS)


def _family(ancestor: int) -> list[int]:
    found = [ancestor]
    for pid in found:
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                found += map(int, children.read_text().split())
    return found


def _ray_processes(ancestor: int) -> list[int]:
    found = []
    for pid in _family(ancestor):
        with suppress(OSError):
            if b"RAY_TMPDIR=" in Path(f"/proc/{pid}/environ").read_bytes() or _is_worker(pid):
                found.append(pid)
    return found


def _is_worker(pid: int) -> bool:
    """A worker writes its title over its variables."""
    return Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::")
