"""Cells in images that were built from their locks."""

import os
import signal
import sys

import pytest

from tests.support import REPOSITORY
from tests.support.machine import processes_with
from tests.support.project import eventually
from tests.support.scenarios import (
    chat_scenario,
    expecting,
    scenario_text,
    script_scenario,
    step,
    success,
    table,
)


def test_verdicts_are_those_of_the_venv_backend(project, base):
    for fault, verdict in {"none": "passed", "bug": "reproduced"}.items():
        project.scenario(fault, chat_scenario(fault, expecting(verdict)))
    project.scenario("other", script_scenario("exit 3", expecting("other-failure")))

    in_venv, in_docker = (
        project.run("scenarios"),
        project.run("scenarios", "--backend=docker", "--base-image", base),
    )

    assert in_docker.verdicts == in_venv.verdicts == ["reproduced", "passed", "other-failure"]
    assert [cell["backend"] for cell in in_docker.cells] == ["docker"] * 3
    assert "Backend: docker" in in_docker.err
    assert "Backend: venv" in in_venv.err


def test_an_image_holds_its_lock_and_is_built_once(project, base, api):
    entry_point = {"engine-1.0.dist-info/entry_points.txt": "[console_scripts]\nengine = tool:main\n"}
    project.index.publish(
        "engine==1.0", files={"tool.py": "def main(): print('from the tool')", **entry_point}
    )
    text = script_scenario("engine", table("versions", reported="engine==1.0"))

    first = project.run_text(text, "--base-image", base)
    for environment in project.environments:
        (environment / "complete.json").unlink()
    second = project.run_text(text, "--base-image", base)

    assert (first.verdicts, first.cell.log()) == (["passed"], "from the tool\n")
    assert first.cell.result["image"]["base_id"] == api.inspect_image(base)["Id"]
    assert second.cell.result["image"] == first.cell.result["image"]
    assert "Building" in first.err
    assert "Building" not in second.err
    assert "Installing" not in second.err


def test_releases_on_one_torch_share_its_layer(project, base, api):
    project.index.publish("torch==2.0", files={"weights.txt": os.urandom(500_000).hex()})
    for version in ("1.0", "2.0"):
        project.index.publish(f"engine=={version}", requires=["torch"])
    versions = table("versions", reported="engine==1.0", matrix=["engine==2.0"])

    outcome = project.run_text(
        script_scenario("python -c 'import torch, engine'", versions), "--matrix", "--base-image", base
    )

    old, new = (api.inspect_image(cell.result["image"]["id"]) for cell in outcome.cells)
    assert outcome.verdicts == ["passed", "passed"]
    assert old["RootFS"]["Layers"][:-1] == new["RootFS"]["Layers"][:-1]
    assert old["RootFS"]["Layers"][-1] != new["RootFS"]["Layers"][-1]
    assert new["Size"] - api.inspect_image(new["Parent"])["Size"] < 100_000


def test_a_cell_has_loopback_only_and_cannot_change_its_model(project, base, tmp_path):
    (tmp_path / "elsewhere.json").write_text("linked\n")
    (model := tmp_path / "my model").mkdir()
    (model / "config.json").symlink_to(tmp_path / "elsewhere.json")
    command = "cat {{ model }}/config.json; ls /sys/class/net; id -u; touch {{ model }}/new || true"

    cell = project.run_text(
        script_scenario(command, table("variants.one", model=str(model))), "--base-image", base
    ).cell

    assert cell.log().splitlines()[:3] == ["linked", "lo", str(os.getuid())]
    assert "Read-only file system" in cell.log()
    assert {path.stat().st_uid for path in cell.folder.rglob("*")} == {os.getuid()}


def test_redirected_output_is_seen_and_a_hub_model_has_no_links(project, base):
    project.hub.publish("org/model")
    ask = "python -c 'import os; link = os.path.islink(\"{{ model }}/config.json\"); print(link)'"
    command = f"{ask} > f 2>&1; {ask} | cat > g; cat {{{{ model }}}}/config.json"
    text = script_scenario(command, table("variants.one", model="org/model"))
    log = project.run_text(text, "--base-image", base).cell.log()
    assert (log.count("False\n"), log.count("{}")) == (2, 1)


def test_the_emulator_runs_in_an_image(project, base):
    variant = table("variants.emulated", hardware={"kind": "cuda", "count": 2, "emulated": True})
    command = "python -c 'import repro_emulator.journal as journal; journal.lacks(\"a kernel\")'"

    cell = project.run_text(script_scenario(command, variant), "--base-image", base).cell

    assert cell["verdict"] == "error"
    assert "lacks a kernel" in cell["reason"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_the_harness(project, base, containers, how):
    word = os.urandom(6).hex()
    command = f"(python -c 'import time; time.sleep(3600)' {word} &); sleep 3600"
    running = project.start("run", project.scenario("long", script_scenario(command)), "--base-image", base)
    eventually(lambda: len(processes_with(word)) > 1)
    assert len(containers()) == 1

    running.send_signal(how)

    assert project.finish(running).code == (130 if how == signal.SIGINT else -how)
    eventually(lambda: not containers() and not processes_with(word))


def test_no_container_outlives_a_harness_that_dies_before_starting_it(project, base, containers):
    (project.root / "sitecustomize.py").write_text(
        "import docker, os\ndocker.APIClient.start = lambda *_: os.kill(os.getpid(), 9)"
    )
    project.variables["PYTHONPATH"] = f"{project.root}{os.pathsep}{REPOSITORY}"

    outcome = project.repro("run", project.scenario("one", script_scenario("true")), "--base-image", base)

    assert outcome.code == -signal.SIGKILL
    eventually(lambda: not containers())


@pytest.mark.parametrize("host_is_late", [False, True])
def test_a_container_killed_for_memory_is_an_error(project, base, api, containers, host_is_late):
    if host_is_late:  # It misses the counter, and the engine has no event yet.
        (project.root / "sitecustomize.py").write_text(
            "import docker, harness.hardware.memory as memory\n"
            "memory.read_kills = lambda counter: None\n"
            "docker.APIClient.events = lambda *_, **__: []\n"
        )
        project.variables["PYTHONPATH"] = f"{project.root}{os.pathsep}{REPOSITORY}"
    hog = 'python -c \'import os, time\nwhile not os.path.exists("go"): time.sleep(0.02)\nb"x" * 10**9\''
    text = scenario_text(
        step(id="script", run=hog),
        table("symptom", when=["script.exit_code == 137"]),
        success("true"),
        expecting("reproduced"),
    )
    running = project.start("run", "--json", project.scenario("hog", text), "--base-image", base)
    (log,) = eventually(lambda: list(project.cache.glob("work/cell-*/logs/script.log")))
    api.update_container(containers()[0]["Id"], mem_limit="64m", memswap_limit="64m")
    (log.parents[1] / "scratch/go").touch()

    cell = project.finish(running).cell

    assert cell["verdict"] == "error"
    assert "for lack of memory" in cell["reason"]


def test_a_missing_base_image_is_an_error(project):
    cell = project.run_text(script_scenario("true"), "--base-image", "127.0.0.1:1/absent:1").cell

    assert cell["verdict"] == "error"
    assert "127.0.0.1:1/absent:1" in cell["reason"]
    assert "--base-image" in cell["reason"]


def test_a_base_with_another_python_is_an_error(project, base):
    project.index.publish("engine==1.0")
    other = f"3.{sys.version_info.minor + 1}"
    parts = table("versions", reported="engine==1.0"), table("environment", python=other)

    cell = project.run_text(script_scenario("true", *parts), "--base-image", base).cell

    assert cell["verdict"] == "error"
    assert f"the cell needs {other}" in cell["reason"]


def test_a_shell_opens_in_the_image(project, base):
    folder = project.scenario("one", script_scenario("true"))
    project.prefix = ["sh", "-c", 'echo \'echo "in $VIRTUAL_ENV"; exit 5\' | "$@"', "sh"]

    outcome = project.repro("shell", folder, "--base-image", base)

    assert (outcome.code, outcome.out.splitlines()[-1]) == (5, "in /opt/repro")


def test_another_build_of_the_same_torch_gets_its_own_layer(project, base):
    logs = []
    for build in ("first", "second"):
        project.index.withdraw("torch==2.0")
        project.index.publish("torch==2.0", files={"build.py": f"print({build!r})"})
        project.variables["REPRO_CACHE"] = str(project.root / build)
        logs.append(
            project.run_text(
                script_scenario("python -m build"), "--at=torch==2.0", "--base-image", base
            ).cell.log()
        )
    for build in ("second", "first"):
        project.variables["REPRO_CACHE"] = str(project.root / build)
        project.repro("gc")

    assert logs == ["first\n", "second\n"]


def test_a_step_finds_nested_links_its_certificates_and_its_user(project, base, tmp_path):
    (tmp_path / "blob").write_text("linked\n")
    (tmp_path / "model/inner").mkdir(parents=True)
    (tmp_path / "model/inner/config.json").symlink_to("../../blob")
    (tmp_path / "authority.pem").write_text("trusted\n")
    project.variables["CURL_CA_BUNDLE"] = str(tmp_path / "authority.pem")
    look_up = "import grp, os, pwd; pwd.getpwuid(os.getuid()); grp.getgrgid(os.getgid())"
    command = f"cat {{{{ model }}}}/inner/config.json $CURL_CA_BUNDLE && python -c '{look_up}'"
    parts = table("variants.one", model=str(tmp_path / "model")), table("environment", network=True)

    cell = project.run_text(script_scenario(command, *parts), "--base-image", base).cell

    assert (cell["verdict"], cell.log()) == ("passed", "linked\ntrusted\n")
