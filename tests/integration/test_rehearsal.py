"""A rehearsal in a venv: what its results say, whose leases it takes, and the exercise's file."""

import json
import signal
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from contextlib import ExitStack

import pytest

from harness.files import hold
from tests.support.devices import fake_npu_smi, no_devices, no_docker
from tests.support.project import PATIENCE, eventually
from tests.support.rehearsal import TARGETS, publish_engine, read_exercise, statuses
from tests.support.scenarios import script_scenario, table

ON_AN_NPU = script_scenario(
    "echo $ASCEND_RT_VISIBLE_DEVICES", table("variants.real", hardware={"kind": "ascend"})
)
SECRETS = {"HF_TOKEN": "hf_0123456789", "RUNNER_API_KEY": "k-9876543210"}


@pytest.fixture(scope="module")
def runner(module_project):
    """The real driver is a sample of npu-smi, whose first device is davinci1."""
    no_docker(module_project)
    fake_npu_smi(module_project, "910b")
    module_project.variables |= SECRETS
    publish_engine(module_project, prints=" ".join(SECRETS.values()))
    return module_project


def test_a_rehearsal_is_never_taken_for_a_real_run_and_needs_no_real_lease(runner):
    with ExitStack() as real_cell:
        for name in ("queue-ascend", *(f"davinci{number}" for number in range(8))):
            real_cell.enter_context(hold(runner.root / "leases" / name))
        outcome = runner.run_text(ON_AN_NPU, "--rehearse=910b:2")
    again = runner.run_text(ON_AN_NPU, "--rehearse=910b:2", "--resume").cell
    real = runner.run_text(ON_AN_NPU, "--resume").cell

    result = outcome.cell.result
    assert (outcome.code, outcome.cell.log(), outcome.cell["rehearsal"]) == (0, "0\n", "910b:2")
    assert (result["emulated"], result["hardware"]["emulated"], result["device_model"]) == (True, True, None)
    assert (result["profile"], "profile" in result["hardware"]) == ("910b", False)
    assert "Nothing ran on a real device" in result["notes"][0]
    assert "passed (emulated; --rehearse 910b:2)" in outcome.err
    assert "real (emulated: a rehearsal)" in outcome.err
    assert (again["reused"], real["reused"], real["emulated"], real["rehearsal"]) == (
        True,
        False,
        False,
        None,
    )


def test_what_the_emulator_lacks_in_a_confined_rehearsal_is_an_error(runner):
    text = script_scenario("nvcc kernel.cu", table("variants.real", hardware={"kind": "cuda"}))

    cell = runner.run_text(text, "--rehearse=t4", "--confine").cell

    assert (cell["verdict"], "The emulator lacks nvcc" in cell["reason"]) == ("error", True)


def test_the_stand_in_driver_answers_the_checks_before_a_run(runner):
    for package in ("nvidia-cuda-runtime==14.0", "picky==1.0"):
        runner.index.publish(package)
    need = table("[needs]", why="It is for Hopper.", when=["picky"], capability=">=9.0")
    (runner.images / "runners.toml").write_text(f"format = 1\n{need}")
    text = script_scenario("true", table("variants.real", hardware={"kind": "cuda"}))

    card, driver = runner.run_text(
        text, "--rehearse=l4", "--at=picky==1.0", "--at=nvidia-cuda-runtime==14.0"
    ).cells

    assert (card["verdict"], "the NVIDIA L4 has 8.9" in card["reason"]) == ("skipped", True)
    assert (driver["verdict"], "is 580.65.06, for CUDA 13.0" in driver["reason"]) == ("error", True)


def test_junit_has_a_rehearsal_under_another_name(runner):
    folder = runner.scenario("901-junit", ON_AN_NPU)
    command = [sys.executable, "-m", "pytest", "-p", "harness.plugin", "--junitxml=junit.xml", folder]

    subprocess.run([*command, "--repro-rehearse=a3"], cwd=runner.folder, env=runner.environ, timeout=PATIENCE)

    (case,) = ElementTree.parse(runner.folder / "junit.xml").iter("testcase")
    properties = {item.get("name"): item.get("value") for item in case.iter("property")}
    assert (case.get("name"), properties["repro_verdict"]) == ("real-rehearsed-a3", "passed")
    assert (properties["repro_emulated"], properties["repro_rehearsal"]) == ("True", "a3:1")


def test_an_exercise_writes_one_file_without_secrets_although_a_stage_fails(runner, tmp_path):
    outcome = runner.repro(
        "doctor", "--exercise", "--rehearse=h100", "--at", TARGETS["h100"], "--out", tmp_path / "f.zip"
    )

    document, files = read_exercise(tmp_path / "f.zip")
    assert (outcome.code, [path.name for path in tmp_path.iterdir()]) == (3, ["f.zip"])
    assert statuses(document) == {
        **dict.fromkeys(("discovery", "engine", "release", "kill -9"), "ok"),
        "conformance": "failed",
    }
    assert (document["ok"], document["rehearsal"]) == (False, "h100:1")
    assert "nothing ran on a real device" in document["summary"]
    assert document["summary"] in outcome.out
    assert "H100" in json.dumps(document["driver"])
    (log,) = (data for name, data in files.items() if name.endswith("server.log"))
    assert b"************* ************\n" in log
    assert not any(secret.encode() in data for secret in SECRETS.values() for data in files.values())


def test_an_interrupted_exercise_still_writes_its_file(runner, tmp_path):
    with hold(runner.root / "leases/host"):
        process = runner.start("doctor", "--exercise", "--at", TARGETS["910b"], "--out", tmp_path / "f.zip")
        eventually(lambda: "Running the steps" in process.stderr.readline() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        outcome = runner.finish(process)

    document, _ = read_exercise(tmp_path / "f.zip")
    assert (outcome.code, document["rehearsal"]) == (130, None)
    assert statuses(document) == {"discovery": "failed", "exercise": "failed"}
    assert "number 3 has 63.1 GB of memory in use" in document["stages"][0]["text"]


def test_with_no_device_an_exercise_says_what_to_do(project):
    no_devices(project)

    outcome = project.repro("doctor", "--exercise", "--json")

    document, _ = read_exercise(outcome.json["file"])
    assert (outcome.code, statuses(document)) == (3, {"discovery": "failed"})
    assert "no device to exercise" in document["stages"][0]["text"]
    assert "pass --rehearse h100:1" in document["stages"][0]["text"]
