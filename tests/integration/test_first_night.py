"""Planning for real runners, checking them before a cell, and the kernels that cells share."""

import subprocess
import sys

import pytest

from harness.sandbox.job import cann_setup
from tests.support.devices import fake_npu_smi, fake_nvml, no_devices, no_docker
from tests.support.scenarios import scenario_text, script_scenario, step, success, table

GPU = table("variants.real", hardware={"kind": "cuda"})


def on(target, command="true", variant=GPU):
    return script_scenario(command, table("versions", reported=target), variant)


def test_a_plan_needs_no_device_and_installs_and_stores_nothing(project):
    no_devices(project)
    project.index.publish("sglang==8.0")
    project.index.publish("sglang==9.0", requires=["sgl-kernel==9"])
    project.hub.publish("org/model")
    variant = table("variants.real", hardware={"kind": "cuda"}, model="org/model")
    folder = project.scenario("one", on("sglang==8.0", variant=variant))
    arguments = (folder, "--plan", "--assume=h100:8", "--matrix", "--at=latest")

    planned, unplaced = project.run(*arguments), project.repro("run", *arguments, "--image=built")

    listed, latest = planned.cells
    base = f"python:3.{sys.version_info.minor}-bookworm"
    assert (planned.code, listed["image"], latest["image"]) == (0, base, "lmsysorg/sglang:v9.0")
    assert [(item["name"], bool(item["bytes"])) for item in listed["downloads"]] == [
        (base, False),
        ("sglang==8.0", True),
        ("org/model", True),
    ]
    assert (unplaced.code, "1 ready, 1 cannot be placed" in unplaced.out) == (3, True)
    assert (project.environments, project.results.exists()) == ([], False)
    assert not [path for path in project.hub.requests if "/resolve/" in path]


def test_a_plan_places_a_slowdowns_baseline_too(project):
    no_devices(project)
    project.index.publish("engine==1.0")
    project.index.publish("engine==2.0")
    for name, baseline in (("one", "engine==1.0"), ("two", "engine==0.5")):
        checks = table("slowdown", measure="bench.json.cost", baseline=baseline), success("true")
        bench = step(id="bench", run="true", result="out")
        project.scenario(name, scenario_text(table("versions", reported="engine==2.0"), GPU, bench, *checks))

    placed, unplaced = project.run("one", "two", "--plan", "--assume=h100", "--backend=venv").cells

    assert [item["name"] for item in placed["downloads"]] == ["engine==2.0", "engine==1.0"]
    assert (unplaced["status"], "The baseline engine==0.5" in unplaced["reason"]) == ("error", True)


def test_a_night_is_planned_for_an_assumed_runner(project):
    no_devices(project)
    project.index.publish("engine==1.0", requires=["gone"])
    arguments = ("night", project.scenario("one", on("engine==1.0")), "--no-tip", "--assume=h100:1")

    refused, planned = project.repro(*arguments), project.repro(*arguments, "--plan", "--json")

    assert (refused.code, "Add --plan" in refused.err) == (2, True)
    assert (planned.code, planned.json["exit_code"], planned.json["variants"]) == (3, 3, {"one": "real"})
    assert "engine==1.0 cannot be placed" in planned.json["notes"][-1]


def test_a_release_newer_than_the_pairings_names_its_own_engine(project):
    for pin in ("vllm==9.0.0", "vllm==9.0.1"):
        project.index.publish(pin)
    project.index.publish("vllm-ascend==9.0.0rc1", sdist={"Dockerfile": "ARG VLLM_TAG=v9.0.1\n"})
    text = script_scenario("true", table("variants.real", hardware={"kind": "ascend"}))

    cell = project.run_text(text, "--plan", "--assume=a3:16", "--at=vllm-ascend==latest").cell

    assert (cell["target"], cell["devices"]) == (
        "vllm==9.0.1 vllm-ascend==9.0.0rc1",
        "1 x Ascend910 (2 leased)",
    )
    assert cell["image"].endswith(":v9.0.0rc1-a3")


def test_a_runner_that_does_not_fit_is_told_before_anything_is_installed(project):
    no_docker(project)
    fake_nvml(project, count=1, driver="550.54.15", capability=(10, 0))
    project.variables["CUDA_HOME"] = str(project.root)
    for pin in (
        "nvidia-cuda-runtime==13.0",
        "nvidia-cuda-runtime-cu12==12.4",
        "torch==2.5",
        "flashinfer-python==0.6",
    ):
        project.index.publish(pin)
    project.index.publish("engine==1.0", requires=["torch", "nvidia-cuda-runtime-cu12"])
    project.index.publish("engine==2.0", requires=["nvidia-cuda-runtime"])
    project.index.publish("vllm==0.21.0", requires=["flashinfer-python"])

    cells = project.run_each(
        {"card": on("engine==1.0"), "driver": on("engine==2.0"), "nvcc": on("vllm==0.21.0")}
    )

    assert [cell["verdict"] for cell in cells.values()] == ["skipped", "error", "error"]
    for cell, words in zip(cells.values(), ("Blackwell", "needs driver 580", "set CUDA_HOME"), strict=True):
        assert words in cell["reason"]
    assert project.environments == []


def test_cells_share_kernels_but_a_surprise_is_confirmed_without_them(project):
    no_docker(project)
    fake_nvml(project, count=1)
    project.recipes('[[recipes]]\nwhy = "A test."\nwhen = ["*"]\nkernels = { KERNELS = "mine" }')
    compiling = 'mkdir -p "$KERNELS" && echo compiled > "$KERNELS/a"'
    using = 'if cat "$KERNELS/a"; then exit 1; fi'

    cells = project.run_each({"1": script_scenario(compiling, GPU), "2": script_scenario(using, GPU)})

    assert (cells["1"]["verdict"], cells["2"].log()) == ("passed", "compiled\n")
    assert [attempt["verdict"] for attempt in cells["2"].result["attempts"]] == ["other-failure", "passed"]
    assert "kernels that earlier cells had compiled" in " ".join(cells["2"].result["notes"])
    assert list(project.cache.glob("kernels/*")) == []


def test_a_cell_on_an_a3_sees_only_the_chip_that_it_asked_for(project):
    no_docker(project)
    fake_npu_smi(project, "a3")
    text = script_scenario(
        "echo $ASCEND_RT_VISIBLE_DEVICES", table("variants.real", hardware={"kind": "ascend"})
    )

    assert project.run_text(text).cell.log() == "0\n"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(("before", "after"), [({}, "unset"), ({"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}, "1")])
def test_canns_scripts_see_no_torch_npu_and_the_engine_does(tmp_path, shell, before, after):
    show = "printenv TORCH_DEVICE_BACKEND_AUTOLOAD"
    (tmp_path / "first").write_text(f"export CANN='{tmp_path}'")
    (tmp_path / "second").write_text(show)
    setup = cann_setup([str(tmp_path / "first"), "$CANN/absent", "$CANN/second"])

    printed = subprocess.check_output(
        [shell, "-c", f"{setup}{show} || echo unset"], env={"PATH": "/usr/bin:/bin", **before}
    )

    assert printed.decode().split() == ["0", after]
