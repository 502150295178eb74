"""A warm cell beside its commands run bare, and the last release: `python -m benchmarks.overhead`."""

import argparse
import sys
from pathlib import Path

from benchmarks.measuring import (
    REFERENCE,
    check_out_reference,
    command_in,
    describe_machine,
    holds,
    measure,
    median,
    temporary_project,
)
from harness.driver.serving import GRACE
from tests.support import REPOSITORY
from tests.support.project import Project
from tests.support.scenarios import chat_scenario, table

ROUNDS = 9
NOISE = 1.1
BARE = """
import http.client, socket, subprocess, sys, time

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
server = subprocess.Popen([sys.executable, sys.argv[1], str(port)])
try:
    while True:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.request("GET", "/health")
            connection.getresponse().read()
            break
        except ConnectionError:
            time.sleep(0.005)
    connection.request("POST", "/v1/chat/completions", '{"model": "m"}')
    assert connection.getresponse().status == 200
finally:
    server.kill()
    server.wait()
"""


def docker_against_venv(project: Project, command: list[str | Path], base_image: str) -> bool:
    in_docker = [*command, "--backend", "docker", "--base-image", base_image]
    measure(in_docker, project)
    pairs = [(measure(command, project), measure(in_docker, project)) for _ in range(ROUNDS)]
    project.repro("gc")
    venv, docker = map(median, zip(*pairs, strict=True))
    print(f"With venv                       {venv}\nWith Docker                     {docker}")
    added = docker.seconds - venv.seconds
    return holds(f"Docker adds at most 2 s: {added:.2f} s", added <= 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-image", help="also compare the Docker backend with venv, on this image")
    base_image = parser.parse_args().base_image
    print(describe_machine(), flush=True)
    with temporary_project() as project:
        project.index.publish("engine==1.0")
        text = chat_scenario("none", table("versions", reported="engine==1.0"))
        folder = project.scenario("900-chat", text)
        reference = check_out_reference(project.root / "reference")
        command, earlier = ([*command_in(tree), "run", folder] for tree in (REPOSITORY, reference))
        for each in (command, earlier):
            measure(each, project)
        bare_command = [project.environments[0] / "venv/bin/python", "-c", BARE, folder / "server.py"]
        rounds = [
            [measure(each, project) for each in (bare_command, earlier, command)] for _ in range(ROUNDS)
        ]
        docker_holds = base_image is None or docker_against_venv(project, command, base_image)
    bare, before, cell = map(median, zip(*rounds, strict=True))
    print(f"Start a server, send a request  {bare}")
    print(f"Through `repro run` at {REFERENCE}  {before}\nThrough `repro run` now         {cell}")
    added, ratio = cell.seconds - GRACE - bare.seconds, (cell.seconds - GRACE) / before.seconds
    claims = [
        holds(f"besides its grace of {GRACE} s, a warm cell adds at most 1 s: {added:.2f} s", added <= 1),
        holds(
            f"and takes as long as at {REFERENCE}, within a tenth: {ratio:.2f} of the time", ratio <= NOISE
        ),
    ]
    return int(not all(claims) or not docker_holds)


if __name__ == "__main__":
    sys.exit(main())
