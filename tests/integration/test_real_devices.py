"""Variants with real devices, with stand-ins for NVML and npu-smi."""

import socket

import pytest

from tests.support.devices import fake_npu_smi, fake_nvml, no_devices, no_docker
from tests.support.project import eventually
from tests.support.scenarios import scenario_text, script_scenario, step, success, table

EMULATED = table("variants.emulated", hardware={"kind": "cuda", "emulated": True})
SHOW = "echo $CUDA_VISIBLE_DEVICES$ASCEND_RT_VISIBLE_DEVICES"


def real(kind="cuda", count=2):
    return table("variants.real", hardware={"kind": kind, "count": count})


@pytest.fixture(autouse=True)
def _without_docker(project):
    no_docker(project)


def test_a_cell_gets_its_leased_devices_and_a_step_its_own_among_them(project):
    fake_nvml(project, count=4)
    project.variables["CUDA_VISIBLE_DEVICES"] = "1,3"
    steps = (
        step(id="all", run=SHOW),
        step(id="second", run=SHOW, devices=[1]),
        step(id="copied", run=SHOW, env={"CUDA_VISIBLE_DEVICES": "0"}),
    )

    cell = project.run_text(scenario_text(real(), *steps, success("true"))).cell

    assert (cell["variant"], cell["backend"], cell["emulated"]) == ("real", "venv", False)
    assert [cell.log(name) for name in ("all", "second", "copied")] == ["1,3\n", "3\n", "1\n"]
    assert cell.result["device_model"] == "Test GPU"


def test_a_busy_npu_is_passed_over(project):
    fake_npu_smi(project, "910b")
    project.variables["ASCEND_RT_VISIBLE_DEVICES"] = "1,2,3"

    assert project.run_text(script_scenario(SHOW, real("ascend"))).cell.log() == "1,2\n"


def test_a_failure_on_a_device_that_broke_is_an_error(project):
    table_file = fake_npu_smi(project, "a3")
    breaking = f"sed -i 's/OK   /Alarm/' '{table_file}'; exit 1"
    running = project.start(
        "run", "--json", project.scenario("one", script_scenario(breaking, real("ascend", 1)))
    )

    cell = project.finish(running).cell

    assert (cell["verdict"], "is unhealthy (Alarm)" in cell["reason"]) == ("error", True)


def test_too_few_devices_fall_back_to_emulation_unless_hardware_is_demanded(project):
    fake_nvml(project, count=1)
    text = script_scenario("true", real(), EMULATED)

    free, demanded = project.run_text(text), project.run_text(text, "--hardware=cuda")

    assert (free.code, free.cell["variant"]) == (0, "emulated")
    assert (demanded.code, demanded.cell["variant"], demanded.cell["verdict"]) == (3, "real", "skipped")
    assert "It needs 2 CUDA devices, and this machine has 1 x Test GPU of 26 GB." in demanded.cell["reason"]


def test_a_lease_ends_with_a_killed_holder(project):
    fake_nvml(project, count=2)
    holder = project.start("run", project.scenario("holder", script_scenario("sleep 3600", real())))
    eventually(lambda: list(project.cache.glob("work/cell-*/logs/script.log")))
    waiter = project.start("run", "--json", project.scenario("waiter", script_scenario(SHOW, real())))
    eventually(lambda: "Running the steps" in waiter.stderr.readline())
    assert len(list(project.cache.glob("work/cell-*"))) == 1

    holder.kill()

    assert project.finish(waiter).cell.log() == "0,1\n"


def test_no_engine_is_an_error_with_the_next_step(project):
    outcome = project.run_text(script_scenario("true"), "--backend=docker")

    assert (outcome.code, outcome.verdicts) == (3, ["error"])
    assert "No Docker engine answers" in outcome.cell["reason"]
    assert "--backend venv" in outcome.cell["reason"]


def test_no_permission_on_the_socket_is_an_error_with_the_next_step(project, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "d"
    project.variables["DOCKER_HOST"] = f"unix://{path}"
    if path.parent.stat().st_uid == 0:  # Root may open anything, until it gives that up.
        project.prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(str(path))
        path.chmod(0)
        cell = project.run_text(script_scenario("true"), "--backend=docker").cell

    assert (cell["verdict"], "Join the `docker` group" in cell["reason"]) == ("error", True)


def test_doctor_says_what_to_do_about_each_thing_that_is_missing(project):
    no_devices(project)
    fake_npu_smi(project, "910b")
    project.refuse_namespaces()
    project.scenario("mine", script_scenario("true", real(), EMULATED))

    outcome = project.repro("doctor", "--json")

    checks = {check["subject"]: check for check in outcome.json["checks"]}
    advice = {
        "Sandbox": "allow user namespaces",
        "Docker": "Start one",
        "CUDA": "nvidia-smi",
        "Ascend": "end what holds it",
    }
    assert outcome.code == 0
    assert checks["Package index"]["ok"]
    assert all(
        not checks[subject]["ok"] and words in checks[subject]["text"] for subject, words in advice.items()
    )
    mine = {row["variant"]: row["lacks"] for row in outcome.json["variants"] if row["scenario"] == "mine"}
    assert (mine["emulated"], mine["real"].startswith("It needs 2 CUDA devices")) == (None, True)
