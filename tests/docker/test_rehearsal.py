"""The path of real devices from end to end: discovery, lease, image, container, engine, result, release."""

import shutil

import pytest

from harness.files import hold
from tests.support import REPOSITORY
from tests.support.project import Project
from tests.support.rehearsal import TARGETS, publish_engine, read_exercise, statuses
from tests.support.scenarios import script_scenario, table

FIRST_GPU = "GPU-00000000-0000-0000-0000-000000000000"


@pytest.fixture(scope="module")
def runner(tmp_path_factory, base):
    """One for all, so that each image is built once."""
    with Project(tmp_path_factory.mktemp("runner")) as project:
        publish_engine(project)
        shutil.copytree(REPOSITORY / "images/docker", project.images / "docker")
        (project.images / "docker/images.toml").write_text(
            table("[bases]", when=["*"], devices=["cuda", "ascend"], image=base)
        )
        yield project
        project.repro("gc")


def real(kind, count=1):
    return table("variants.real", hardware={"kind": kind, "count": count})


@pytest.mark.parametrize("profile", TARGETS)
def test_an_exercise_goes_through_docker_and_a_kill_leaves_nothing(runner, profile):
    outcome = runner.repro(
        "doctor", "--exercise", "--json", f"--rehearse={profile}:2", "--at", TARGETS[profile]
    )

    document, _ = read_exercise(outcome.json["file"])
    findings = {stage["name"]: stage["text"] for stage in document["stages"]}
    assert statuses(document) == {
        **dict.fromkeys(("discovery", "engine", "release", "kill -9"), "ok"),
        "conformance": "failed",
    }
    assert findings["engine"] == f"{TARGETS[profile]} in docker: passed"
    assert "No module named 'torch'" in findings["conformance"]
    assert "leases: 1," in findings["kill -9"]
    assert "containers: 1, device memory: 6.4 GB" in findings["kill -9"]


@pytest.mark.parametrize(
    ("kind", "profile", "taken", "command", "seen"),
    [
        (
            *("cuda", "h100", FIRST_GPU),
            "echo /dev/nvidia* $CUDA_VISIBLE_DEVICES; nvidia-smi --query-gpu=count --format=noheader -i 0",
            "/dev/nvidia1 /dev/nvidia2 /dev/nvidiactl 0,1\n2\n",
        ),
        (
            *("ascend", "a3", "davinci0"),
            "echo /dev/davinci* $ASCEND_RT_VISIBLE_DEVICES; ls /usr/local/bin/npu-smi /etc/ascend*",
            "/dev/davinci2 /dev/davinci3 /dev/davinci_manager 0,1\n"
            "/etc/ascend_install.info\n/usr/local/bin/npu-smi\n",
        ),
    ],
    ids=["cuda", "ascend"],
)
def test_a_container_gets_the_devices_that_were_leased(runner, kind, profile, taken, command, seen):
    with hold(runner.cache / "rehearsals" / profile / "leases" / taken):
        cell = runner.run_text(script_scenario(command, real(kind, 2)), f"--rehearse={profile}:4").cell

    assert (cell["verdict"], cell["backend"], cell["emulated"], cell.log()) == (
        "passed",
        "docker",
        True,
        seen,
    )


def test_the_emulator_starts_in_an_official_image(project, official):
    rules = project.images / "docker/images.toml"
    rules.write_text(rules.read_text().replace('"cpu"', '"cuda"'))
    command = """python -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
    text = script_scenario(command, real("cuda"), table("versions", reported="engine==1.0"))

    cell = project.run_text(text, "--rehearse=l4").cell

    assert (cell.result["image"]["name"], cell.log()) == (f"{official}:v1.0", "0\n")


def test_the_base_images_compilers_are_checked(runner):
    need = table("[needs]", why="It compiles.", when=["vllm"], compilers=["nvcc"])
    (runner.images / "runners.toml").write_text(f"format = 1\n{need}")
    try:
        text = script_scenario("true", real("cuda"))
        cell = runner.run_text(text, "--rehearse=h100", "--at", TARGETS["h100"]).cell
    finally:
        (runner.images / "runners.toml").unlink()

    assert (cell["verdict"], "That takes nvcc, and the base image" in cell["reason"]) == ("error", True)
