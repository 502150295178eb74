"""Kill a node or the harness in the middle of a cell of two hosts, again and again, and see what is left.

Run it where Ray reaches nothing: python tests/cluster/loopback.py python -m benchmarks.lost_hosts
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from harness.files import hold_if_free
from tests.cluster.nodes import ADDRESS, Cluster, on_loopback_only
from tests.support.hosts import lasting, processes_marked
from tests.support.machine import processes_with
from tests.support.project import Project

_PATIENCE = 150
_HARDWARE: tuple[dict[str, object], ...] = ({"kind": "ascend", "count": 2}, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    if not on_loopback_only():
        sys.exit(__doc__)
    chance, names, failures = random.Random(19), (f"npu{number}" for number in itertools.count()), 0
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder)) as project:
        cluster = Cluster(project)
        try:
            cluster.start("head", "--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0")
            for number in range(kills):
                while len(cluster.nodes) < 3:
                    cluster.start(next(names), '--resources={"NPU": 2}')
                failures += not _kill_once(cluster, number, chance)
        finally:
            cluster.__exit__()
    print(f"{kills - failures} of {kills} kills left no process, no lease and no verdict.")
    sys.exit(failures > 0)


def _kill_once(cluster: Cluster, number: int, chance: random.Random) -> bool:
    project, mark = cluster.project, uuid.uuid4().hex
    victim, hardware = ("harness", "host 0", "host 1")[number % 3], _HARDWARE[number % 2]
    folder = project.scenario("900-hosts", lasting(mark, **hardware))
    run = project.start("run", folder, "--json", "--backend=venv", "--ray", ADDRESS)
    if not _soon(lambda: len(processes_marked(mark)) == 2):
        run.kill()
        sys.exit(f"The cell did not start: {run.communicate()}")
    held = len(_held_leases(project))
    time.sleep(chance.random())
    began = time.monotonic()
    if victim == "harness":
        run.kill()
    else:
        cluster.kill(cluster.node_of(processes_marked(mark)[int(victim[-1])].pid))
    is_clean = _soon(
        lambda: not (processes_marked(mark) or processes_with("driver/__main__.py") or _held_leases(project))
    )
    seconds, out = time.monotonic() - began, run.communicate(timeout=_PATIENCE)[0]
    is_right = not out if victim == "harness" else run.returncode == 3 and '"verdict": "error"' in out
    state = "all gone" if is_clean else "NOT GONE"
    print(
        f"{victim}: {held} leases held; {state} after {seconds:.0f} s; exit code {run.returncode}", flush=True
    )
    return held > 0 and is_clean and is_right


def _held_leases(project: Project) -> list[Path]:
    held = []
    for file in project.root.glob("node-*/leases/*"):
        with hold_if_free(file) as free:
            held += [file] * (not free)
    return held


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True


if __name__ == "__main__":
    main()
