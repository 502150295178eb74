"""Variants with real devices, as far as they go on a machine that has none."""

import os
import shutil

import pytest

from harness.sandbox.docker.builder import read_contents
from harness.sandbox.docker.engine import Engine
from tests.support import REPOSITORY
from tests.support.devices import fake_nvml
from tests.support.scenarios import script_scenario, table

GPU = table("variants.real", hardware={"kind": "cuda"})


@pytest.fixture
def with_gpu(project):
    fake_nvml(project, count=1)
    project.index.publish("engine==1.0")
    project.index.publish("engine==2.0")
    return project


@pytest.fixture
def official(project, base, api):
    """An image with engine 1.0 and an entrypoint that would never end, which both releases' tags name."""
    repository = f"repro-matrix-test-official-{os.urandom(4).hex()}"
    install = (
        "import pathlib, site; folder = pathlib.Path(site.getsitepackages()[0], 'engine-1.0.dist-info'); "
        "folder.mkdir(parents=True); (folder / 'METADATA').write_text('Name: engine\\nVersion: 1.0')"
    )
    container = api.create_container(base, ["python3", "-c", install], network_disabled=True)["Id"]
    api.start(container)
    api.wait(container)
    api.commit(
        container, repository, "v1.0", changes=['ENTRYPOINT ["sleep", "3600"]', "ENV TOOLKIT=/opt/kit"]
    )
    api.remove_container(container)
    api.tag(f"{repository}:v1.0", repository, "v2.0")
    shutil.copytree(REPOSITORY / "images/docker", project.images / "docker")
    everywhere = {"when": ["engine"], "devices": ["cpu"]}
    (project.images / "docker/images.toml").write_text(
        table("[bases]", **everywhere, image=base)
        + "\n"
        + table("[official]", **everywhere, image=repository + ":v{version}", default=True)
    )
    for version in ("1.0", "2.0"):
        project.index.publish(f"engine=={version}")
    yield repository
    for version in ("1.0", "2.0"):
        api.remove_image(f"{repository}:v{version}")


def test_real_devices_choose_docker_and_a_missing_nvidia_runtime_is_an_error(with_gpu, base, api, containers):
    if "nvidia" in api.info()["Runtimes"] or shutil.which("nvidia-container-runtime-hook"):
        pytest.skip("this machine has NVIDIA's runtime")
    shutil.copytree(REPOSITORY / "images/docker", with_gpu.images / "docker")
    (with_gpu.images / "docker/images.toml").write_text(
        table("[bases]", when=["*"], devices=["cuda"], image=base)
    )

    outcome = with_gpu.run_text(script_scenario("true", GPU))

    assert (outcome.code, outcome.cell["verdict"], outcome.cell["backend"]) == (3, "error", "docker")
    assert "Install the NVIDIA Container Toolkit" in outcome.cell["reason"]
    assert containers() == []
    variants = with_gpu.repro("doctor", "--json").json["variants"]
    assert "Toolkit" in next(row["lacks"] for row in variants if row["scenario"] == "900-test")


def test_a_cell_runs_in_the_official_image(project, official):
    text = script_scenario(
        "python -c 'print(1 + 1)'; echo $TOOLKIT", table("versions", reported="engine==1.0")
    )

    outcome = project.run_text(text, "--backend=docker")

    assert (outcome.verdicts, outcome.cell.log()) == (["passed"], "2\n/opt/kit\n")
    assert outcome.cell.result["image"]["name"] == f"{official}:v1.0"
    assert outcome.cell.pins == ["engine==1.0"]
    assert project.environments == []


def test_an_official_image_with_other_versions_is_never_judged(project, official):
    text = script_scenario(
        "python -c 'import engine; print(engine.VERSION)'", table("versions", reported="engine==2.0")
    )

    asked_for, by_default = (
        project.run_text(text, "--image=official").cell,
        project.run_text(text, "--backend=docker").cell,
    )

    assert asked_for["verdict"] == "error"
    assert "has engine 1.0, and the cell needs engine==2.0" in asked_for["reason"]
    assert (by_default["verdict"], by_default.log()) == ("passed", "2.0\n")
    assert "built from the lock instead" in by_default.result["notes"][0]


@pytest.mark.parametrize(
    ("wish", "words"), [({"as_of": "2024-07-01"}, "as of 2024-07-01"), ({"python": "3.8"}, "needs 3.8")]
)
def test_an_official_image_never_stands_in_for_another_day_or_python(project, official, wish, words):
    text = script_scenario("true", table("versions", reported="engine==1.0"), table("environment", **wish))

    asked_for = project.run_text(text, "--image=official").cell
    by_default = project.run_text(text, "--backend=docker").cell

    assert (asked_for["verdict"], words in asked_for["reason"]) == ("error", True)
    assert official not in str(by_default.result["image"])


def test_latest_runs_in_the_official_image_where_it_can_have_no_lock(project, official):
    rules = project.images / "docker/images.toml"
    rules.write_text(rules.read_text() + '\nno_lock = "Its kernels are gone."')
    project.index.withdraw("engine==2.0")

    cell = project.run_text(script_scenario("true"), "--at=engine==latest", "--backend=docker").cell

    assert (cell["verdict"], cell.result["image"]["name"]) == ("passed", f"{official}:v1.0")


def test_nvcc_is_copied_from_the_toolkits_image_and_a_base_without_it_is_refused(with_gpu, base, api):
    toolkit = f"repro-matrix-test-toolkit:{os.urandom(4).hex()}"
    write = (
        "import pathlib; nvcc = pathlib.Path('/usr/local/cuda-13.0/bin/nvcc'); "
        "nvcc.parent.mkdir(parents=True); "
        "nvcc.write_text('#!/bin/sh\\necho release 13.0, V13.0.88'); nvcc.chmod(0o755)"
    )
    container = api.create_container(base, ["python3", "-c", write], network_disabled=True)["Id"]
    api.start(container)
    api.wait(container)
    api.commit(container, *toolkit.split(":"))
    api.remove_container(container)
    shutil.copytree(REPOSITORY / "images/docker", with_gpu.images / "docker")
    (with_gpu.images / "docker/images.toml").write_text(
        table("[bases]", when=["*"], devices=["cuda"], image=base)
        + "\n"
        + table("[toolkits]", when=["cuda"], image=toolkit)
    )
    (with_gpu.images / "runners.toml").write_text(
        "format = 1\n" + table("[needs]", why="It compiles.", when=["engine"], compilers=["nvcc"])
    )
    with_gpu.index.publish("nvidia-cuda-runtime==13.0.96")
    with_gpu.index.publish("engine==3.0", requires=["nvidia-cuda-runtime"])
    text = script_scenario("true", table("versions", reported="engine==3.0"), GPU)

    refused = with_gpu.run_text(text, f"--base-image={base}").cell
    assert (refused["verdict"], with_gpu.environments) == ("error", [])
    assert f"the base image {base} has none" in refused["reason"]

    built = with_gpu.run_text(text).cell.result["image"]
    contents = read_contents(Engine(), api.inspect_image(built["id"]), with_gpu.root)
    api.remove_image(toolkit)
    assert (contents.toolchain["nvcc"], contents.variables["CUDA_HOME"]) == ("13.0", "/opt/cuda")
